"""The CARLA back end (0.9.16)."""
