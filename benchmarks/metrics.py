"""CD, RE and DTW against appendix B.1's equations in NumPy and SciPy, on the same pixels. One thread each."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.drives import cases, exact_percepts, filmed, sized
from benchmarks.measure import Result, race
from codrive.pipeline.clips.format import Calibration
from codrive.pipeline.evaluate.case_scores import CameraIndex, CaseScores
from codrive.pipeline.evaluate.perceiver import Percept
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.scoring import score_scene
from codrive.pipeline.evaluate.tracking import static_pixels
from codrive.pipeline.evaluate.trajectories import dtw

Percepts = dict[CameraIndex, Percept]


def with_ours(calibration: Calibration, percepts: Percepts) -> list[float]:
    score_scene(scores := CaseScores(), calibration, percepts)
    return scores.observations["cd"] + scores.observations["re"]


def with_equations(calibration: Calibration, percepts: Percepts) -> list[float]:
    _, height, width = percepts[0, 0].depth.shape
    static = {camera: static_pixels(percept.boxes, height, width) for camera, percept in percepts.items()}
    stride = ceil(width / PROTOCOL.grid_width)
    rows, columns = np.mgrid[:height:stride, :width:stride].reshape(2, -1)
    fewest = PROTOCOL.least_overlap * height * width / stride**2
    chamfers = []
    errors = []
    for time, poses in enumerate(calibration.world_from_camera):
        clouds: list[list[np.ndarray]] = [[], []]
        for target in percepts:
            kept = static[target][time, rows, columns]
            depth = percepts[target].depth[time, rows[kept], columns[kept]]
            pixels = np.stack([columns[kept] + 0.5, rows[kept] + 0.5, np.ones(len(depth))])
            points = poses[target][:3, :3] @ np.linalg.inv(calibration.intrinsics[target]) @ pixels * depth
            points += poses[target][:3, 3:]
            observed = np.zeros(len(depth), bool)
            for source in (camera for camera in percepts if camera[0] != target[0]):
                projection = calibration.intrinsics[source] @ np.linalg.inv(poses[source])[:3]
                x, y, z = projection[:, :3] @ points + projection[:, 3:]
                x = x / z
                y = y / z
                inside = (z > 0) & (z <= PROTOCOL.farthest) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
                observed |= inside
                valid = np.flatnonzero(inside & (depth <= PROTOCOL.farthest))
                valid = valid[static[source][time, y[valid].astype(int), x[valid].astype(int)]]
                if len(valid) >= fewest:
                    there = [y[valid] - 0.5, x[valid] - 0.5]
                    found = map_coordinates(percepts[source].depth[time], there, order=1, mode="nearest")
                    errors.append(np.mean(np.abs(z[valid] - found) / z[valid]))
            clouds[target[0]].append(points[:, observed].T)
        a, b = map(np.concatenate, clouds)
        if min(len(a), len(b)) >= fewest:
            chamfers.append((np.mean(KDTree(b).query(a)[0]) + np.mean(KDTree(a).query(b)[0])) / 2)
    return [float(np.mean(values)) for values in (chamfers, errors) if values]


def dtw_by_cells(first: np.ndarray, second: np.ndarray) -> float:
    costs = cdist(first, second)
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for i, j in np.ndindex(len(first), len(second)):
        totals[i + 1, j + 1] = costs[i, j] + min(totals[i, j], totals[i, j + 1], totals[i + 1, j])
    return float(totals[-1, -1])


def compared(
    name: str, ours: Callable[..., object], theirs: Callable[..., object], inputs: list[Any]
) -> Iterator[Result]:
    def on_all(method: Callable[..., Any]) -> np.ndarray:
        return np.hstack([method(*each) for each in inputs])

    worst = np.exp(np.abs(np.log(on_all(ours) / on_all(theirs))).max())
    yield Result(f"{name}: the factor between the two, in the worst case", float(worst), 1, "", target=1 / 1.01)
    yield from race(name, partial(on_all, ours), partial(on_all, theirs), target=5)


def scenes(name: str, count: int, frames: int, height: int, width: int) -> list[tuple[Calibration, Percepts]]:
    clips = filmed(sized(frames, height, width), cases(name, range(count)))
    return [(clip.calibration, exact_percepts(clip)) for clip in clips if clip.calibration]


def run() -> Iterator[Result]:
    cv2.setNumThreads(1)
    threadpool_limits(1)
    for count, frames, height, width in ((12, 17, 48, 80), (3, 33, 384, 640)):
        inputs = scenes("metrics", count, frames, height, width)
        yield from compared(f"CD and RE, {count} cases of {frames}x{height}x{width}", with_ours, with_equations, inputs)
    for frames in (17, 61):
        paths = np.random.default_rng(0).normal(0.5, 0.2, (200, 2, frames, 2)).cumsum(axis=2)
        yield from compared(f"DTW, 200 paths of {frames} frames", dtw, dtw_by_cells, list(paths))
