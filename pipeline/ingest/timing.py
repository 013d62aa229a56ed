"""Which frames make up each clip, from the cameras' times alone."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int
from scipy.optimize import isotonic_regression

from codrive.models.sizes import whole_frames
from codrive.pipeline.clips.video import RATE

TOLERANCE = 0.06  # seconds between a tick and its frame; beyond it there is a gap in the recording
NEARLY = 0.007  # seconds; a source this close to the clips' interval keeps every frame, as KITTI's 9.65 Hz must
# A camera of 11 to 16 Hz, such as nuScenes', has too few spare frames to hide one that it drops. Its frames may then be
# early or late by up to STRETCH. Each keeps its own pose and time.
BRIDGED_INTERVALS = (TOLERANCE, 1 / RATE - NEARLY)
LONGEST_BRIDGE = 0.31  # seconds without a frame
STRETCH = 0.16  # seconds
LEAST_GAIN = 4  # frames; for fewer, at a recording's start or end, exact times are worth more
Picks = Int[np.ndarray, "tick camera"]


def unbroken_runs(cameras: Sequence[np.ndarray], lead: int = 0) -> list[Picks]:
    """Each stretch in which every camera has a new frame for every tick. The others are matched to `lead` by time."""
    shortest, longest = BRIDGED_INTERVALS
    runs = _nearest_runs(cameras, lead)
    if len(runs) > 1 and all(shortest < _usual_interval(camera) < longest for camera in cameras):
        bridged = [run for stretch in _shared_stretches(cameras) for run in _bridged_runs(cameras, lead, *stretch)]
        if sum(map(len, bridged)) > max(map(len, runs)) + LEAST_GAIN:
            return bridged
    return runs


def _usual_interval(times: np.ndarray) -> float:
    intervals = np.diff(times)
    if not len(intervals):
        return 0.0
    # The upper quartile, since nuScenes mixes two intervals.
    return float(intervals[intervals <= 1.25 * np.quantile(intervals, 0.75)].mean())


def _shared_stretches(cameras: Sequence[np.ndarray]) -> Iterator[tuple[float, float]]:
    """The start and end of each time in which no camera has a gap that is too long to bridge."""
    gaps = sorted(
        (times[index], times[index + 1])
        for times in cameras
        for index in np.flatnonzero(np.diff(times) > LONGEST_BRIDGE)
    )
    start = max(times[0] for times in cameras)
    end = min(times[-1] for times in cameras)
    for gap_start, gap_end in [*gaps, (end, end)]:
        if start <= min(gap_start, end):
            yield start, min(gap_start, end)
        start = max(start, gap_end)


def _bridged_runs(cameras: Sequence[np.ndarray], lead: int, start: float, end: float) -> list[Picks]:
    within = [np.flatnonzero((times >= start - TOLERANCE) & (times <= end + TOLERANCE)) for times in cameras]
    if not all(map(len, within)):
        return []
    first, last = cameras[lead][within[lead][[0, -1]]]
    count = min(int((last - first + TOLERANCE) * RATE) + 1, *map(len, within))
    ticks = first + np.arange(count) / RATE
    leading = cameras[lead][_distinct_frames(cameras[lead], within[lead], ticks)]
    picks = np.column_stack([_distinct_frames(times, own, leading) for times, own in zip(cameras, within, strict=True)])
    picked = np.column_stack([times[own] for times, own in zip(cameras, picks.T, strict=True)])
    near = np.flatnonzero(np.abs(picked - ticks[:, None]).max(axis=1) <= STRETCH)
    return [picks[run] for run in np.split(near, np.flatnonzero(np.diff(near) > 1) + 1) if len(run)]


def _distinct_frames(times: np.ndarray, usable: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """A frame for each moment, none twice: the nearest, except where neighbours must give way to each other."""
    ticks = np.arange(len(moments))
    skipped = np.interp(moments, times[usable], np.arange(len(usable))) - ticks
    # The frames are distinct as long as the number that were skipped never falls.
    steady = np.floor(isotonic_regression(skipped).x + 0.48).astype(int)  # of two equally near, the earlier
    return np.asarray(usable[ticks + np.clip(steady, 0, len(usable) - len(moments))])


def _nearest_runs(cameras: Sequence[np.ndarray], lead: int) -> list[Picks]:
    times = [camera.tolist() for camera in cameras]
    usual = _usual_interval(cameras[lead])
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
    length = min(frames, whole_frames(len(run)))
    if length >= min(frames, fewest):
        starts = range(0, len(run) - frames + 1, stride) if length == frames else [0]
        yield from (run[start : start + length] for start in starts)
