"""The camera's path from a video and its depth, frame to frame, as in DrivingGen. No commanded pose comes in here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import cv2
import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.clips.projection import at, lift, project, rigid
from codrive.pipeline.evaluate.matching import Matches
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.trajectories import Path2D

type CameraStep = Float[np.ndarray, "4 4"] | None  # later-camera-from-earlier-camera, or a failure
FEWEST_POINTS = 6
LONGEST_STEP = 5.0  # metres, or 180 km/h
SHORTEST_CHECKED = 0.1  # metres; a shorter step has too little parallax to tell it from a zoom


def depth_steps(
    matches: Iterable[Matches], depth: Float[np.ndarray, "time height width"], intrinsics: Float[np.ndarray, "time 3 3"]
) -> Iterator[CameraStep]:
    for pairs, depths, camera in zip(matches, depth, intrinsics, strict=False):
        distance = at(depths, pairs.before)
        usable = (distance > 1e-3) & (distance < PROTOCOL.depth_cap)
        points = lift(pairs.before[usable], distance[usable], camera, np.eye(4))
        yield _solve(points, pairs.after[usable], camera, pairs.tolerance)


def _solve(points: np.ndarray, pixels: np.ndarray, intrinsics: np.ndarray, tolerance: float) -> CameraStep:
    if len(points) < FEWEST_POINTS:
        return None
    try:
        # OpenCV's RANSAC starts from a fixed seed.
        found, turn, shift, inliers = cv2.solvePnPRansac(points, pixels, intrinsics, None, reprojectionError=tolerance)
        if not found or len(inliers) < FEWEST_POINTS:
            return None
        kept = inliers.ravel().astype(int)
        points = points[kept]
        pixels = pixels[kept]
        _, turn, shift = cv2.solvePnP(points, pixels, intrinsics, None, turn, shift, True)
        # A facade's next window is often within DrivingGen's 8 pixels, so the worst fits are dropped once more.
        errors = _errors(points, pixels, intrinsics, rigid(cv2.Rodrigues(turn)[0], shift.ravel()))
        if (close := errors <= 2 * np.median(errors)).sum() >= FEWEST_POINTS:
            _, turn, shift = cv2.solvePnP(points[close], pixels[close], intrinsics, None, turn, shift, True)
    except cv2.error:  # degenerate points
        return None
    length = np.linalg.norm(shift)
    if not np.isfinite(turn).all() or not length <= LONGEST_STEP:
        return None
    step = rigid(cv2.Rodrigues(turn)[0], shift.ravel())
    return None if length > SHORTEST_CHECKED and _is_flat(points, pixels, intrinsics, step) else step


def _errors(points: np.ndarray, pixels: np.ndarray, intrinsics: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(project(points, intrinsics, np.linalg.inv(step))[0] - pixels, axis=1))


def _is_flat(points: np.ndarray, pixels: np.ndarray, intrinsics: np.ndarray, step: np.ndarray) -> bool:
    """Whether zooming and shifting the picture explains the matches much better than moving through its depth."""
    before, after = (places @ np.array([1, 1j]) for places in (project(points, intrinsics, np.eye(4))[0], pixels))
    before -= before.mean()
    after -= after.mean()
    zoomed = before * np.vdot(before, after) / np.vdot(before, before)
    moved_error = np.median(_errors(points, pixels, intrinsics, step))
    return bool(np.median(np.abs(zoomed - after)) < PROTOCOL.flat_share * moved_error)


def jolts(steps: Sequence[CameraStep]) -> list[int]:
    """The steps that no vehicle could take between their neighbours, as when frames are out of order."""
    found = []
    shifts = [None if step is None else step[:3, 3] for step in steps]
    for index, shift in enumerate(shifts):
        neighbours = [each for each in (*shifts[:index][-1:], *shifts[index + 1 :][:1]) if each is not None]
        if shift is not None and neighbours:
            change = np.linalg.norm(np.array(neighbours) - shift, axis=1).min()
            if change > PROTOCOL.most_jolt + np.linalg.norm(shift) / 2:
                found.append(index)
    return found


def poses_after(steps: Iterable[np.ndarray]) -> Float[np.ndarray, "time 4 4"]:
    """First-camera-from-camera, at the start and after each step."""
    return np.array(list(accumulate(map(np.linalg.inv, steps), np.matmul, initial=np.eye(4))))


def steps_between(poses: Float[np.ndarray, "time 4 4"]) -> Float[np.ndarray, "step 4 4"]:
    return np.linalg.inv(poses[1:]) @ poses[:-1]


def chained(steps: Iterable[CameraStep]) -> tuple[Path2D, int]:
    """The path, and the number of failed steps.

    A failed step goes nowhere. DrivingGen repeats the last one's length, which lets a blank video drive on.
    """
    steps = list(steps)
    places = poses_after(np.eye(4) if step is None else step for step in steps)[:, :3, 3]
    return places @ FORWARD_LEFT_UP_FROM_CAMERA[:2].T, sum(step is None for step in steps)
