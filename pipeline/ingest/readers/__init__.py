"""A reader describes a dataset's scenes: frames, times, calibration and poses. Nothing else is particular to one."""
