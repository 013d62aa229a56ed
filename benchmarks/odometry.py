"""The `flow` odometry against DrivingGen's method, on simulated drives with the same exact depth and masks."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from statistics import fmean

import cv2
import numpy as np

from benchmarks.drives import cases, exact_percepts, filmed, sized
from benchmarks.measure import Result, race
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import at, lift, rigid
from codrive.pipeline.evaluate.matching import flow_matches, sift_features
from codrive.pipeline.evaluate.odometry import CameraStep, chained, depth_steps
from codrive.pipeline.evaluate.tracking import static_pixels
from codrive.pipeline.evaluate.trajectories import ade, aligned, commanded_path

Drive = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # video, static pixels, depth, intrinsics
OdometryMethod = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Iterator[CameraStep]]


def with_ours(video: np.ndarray, static: np.ndarray, depth: np.ndarray, lenses: np.ndarray) -> Iterator[CameraStep]:
    return depth_steps(flow_matches(video, static), depth, lenses)


def with_drivinggen(
    video: np.ndarray, static: np.ndarray, depth: np.ndarray, lenses: np.ndarray
) -> Iterator[CameraStep]:
    """From its published settings. It is spared the reverse matches that it computes and never uses."""
    index = cv2.FlannBasedMatcher({"algorithm": 1, "trees": 6}, {"checks": 96})
    lens = lenses[0]
    for ((earlier, looks), (later, later_looks)), depths in zip(
        pairwise(sift_features(video, static)), depth, strict=False
    ):
        nearest = index.knnMatch(looks, later_looks, k=2) if earlier and len(later) > 1 else []
        kept = [best for best, second in nearest if best.distance < 0.7 * second.distance]
        pairs = np.array([(earlier[match.queryIdx].pt, later[match.trainIdx].pt) for match in kept]).reshape(-1, 2, 2)
        pairs = pairs[at(depths, pairs[:, 0]) < 80] + 0.5
        points = lift(pairs[:, 0], at(depths, pairs[:, 0]), lens, np.eye(4))
        pixels = pairs[:, 1].copy()
        found = cv2.solvePnPRansac(points, pixels, lens, None) if len(points) >= 6 else None
        if found is None or found[3] is None:
            yield None
        else:
            inliers = found[3].ravel().astype(int)
            _, turn, shift = cv2.solvePnP(points[inliers], pixels[inliers], lens, None, found[1], found[2], True)
            yield rigid(cv2.Rodrigues(turn)[0], shift.ravel()) if np.linalg.norm(shift) <= 50 else None


def front(clip: Clip) -> tuple[Drive, np.ndarray]:
    assert clip.calibration is not None
    percept = exact_percepts(clip)[0, 1]
    video = clip.frames()[0, 1]
    drive = video, static_pixels(percept.boxes, *video.shape[1:3]), percept.depth, percept.intrinsics
    return drive, commanded_path(clip.calibration.world_from_camera[:, 0, 1])


def mean_error(method: OdometryMethod, drives: list[tuple[Drive, np.ndarray]]) -> float:
    return fmean(ade(*aligned(chained(method(*drive))[0], path)) for drive, path in drives)


def run() -> Iterator[Result]:
    cv2.setNumThreads(1)
    for height, width, count in ((192, 320, 6), (384, 640, 6)):
        drives = list(map(front, filmed(sized(33, height, width), cases("odometry", range(count), vehicles=1))))
        ours, theirs = (partial(mean_error, method, drives) for method in (with_ours, with_drivinggen))
        name = f"odometry, {count} drives of 33 frames at {height}x{width}"
        yield Result(f"{name}: ADE", ours(), theirs(), "m", target=1)
        yield from race(name, ours, theirs, target=5, rounds=2)
