"""Which frames make up each clip, from the cameras' times alone."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from codrive.pipeline.clips.video import RATE

TOLERANCE = 0.06  # seconds between a tick and its frame; beyond it there is a gap in the recording
NEARLY = 0.007  # seconds; a source this close to the clips' interval keeps every frame, as KITTI's 9.65 Hz must
Picks = Int[np.ndarray, "tick camera"]


def unbroken_runs(cameras: Sequence[np.ndarray], lead: int = 0) -> list[Picks]:
    """Each stretch in which every camera has a new frame for every tick. The others are matched to `lead` by time."""
    times = [camera.tolist() for camera in cameras]
    intervals = np.diff(cameras[lead])
    usual = intervals[intervals <= 1.5 * np.median(intervals)].mean() if len(intervals) else 0.0
    used = [-1] * len(times)
    start = 0
    runs = []
    while start < len(times[lead]):
        run = []
        tick = times[lead][start]
        while (leading := _nearest(times[lead], tick, used[lead])) >= 0:
            now = times[lead][leading]
            picked = [_nearest(own, now, last) for own, last in zip(times, used, strict=True)]
            if min(picked) < 0:
                break
            run.append(used := picked)
            tick = now + usual if abs(usual - 1 / RATE) <= NEARLY else times[lead][start] + len(run) / RATE
        if run:
            runs.append(np.array(run))
        start = max(start, used[lead]) + 1
    return runs


def _nearest(times: list[float], moment: float, used: int) -> int:
    """The nearest frame after `used`, or -1 if none is near enough."""
    after = bisect_left(times, moment, used + 1)
    near = [index for index in (after - 1, after) if used < index < len(times)]
    best = min(near, key=lambda index: abs(times[index] - moment), default=-1)
    return best if near and abs(times[best] - moment) <= TOLERANCE else -1


def windows(run: Picks, frames: int, fewest: int, stride: int) -> Iterator[Picks]:
    """A run that is too short for `frames` gives one shorter clip, of 4k+1 frames."""
    length = min(frames, len(run) - (len(run) - 1) % 4)
    if length >= min(frames, fewest):
        starts = range(0, len(run) - frames + 1, stride) if length == frames else [0]
        yield from (run[start : start + length] for start in starts)
