"""The camera's path from a video and its depth, frame to frame, as in DrivingGen. No commanded pose comes in here."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.projection import at, lift, rigid
from codrive.pipeline.evaluate.matching import Matches
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.trajectories import Path2D

type CameraStep = Float[np.ndarray, "4 4"] | None  # later-camera-from-earlier-camera, or a failure
FEWEST_POINTS = 6
LONGEST_STEP = 50.0


def depth_steps(
    matches: Iterable[Matches], depth: Float[np.ndarray, "time height width"], intrinsics: Float[np.ndarray, "time 3 3"]
) -> Iterator[CameraStep]:
    for pairs, depths, camera in zip(matches, depth, intrinsics, strict=False):
        distance = at(depths, pairs.before)
        usable = (distance > 1e-3) & (distance < PROTOCOL.depth_cap)
        yield _solve(
            lift(pairs.before[usable], distance[usable], camera, np.eye(4)),
            pairs.after[usable],
            camera,
            pairs.tolerance,
        )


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
        errors = np.linalg.norm(
            cv2.projectPoints(points, turn, shift, intrinsics, np.zeros(4))[0][:, 0] - pixels, axis=1
        )
        if (close := errors <= 2 * np.median(errors)).sum() >= FEWEST_POINTS:
            _, turn, shift = cv2.solvePnP(points[close], pixels[close], intrinsics, None, turn, shift, True)
    except cv2.error:  # degenerate points
        return None
    return (
        rigid(cv2.Rodrigues(turn)[0], shift.ravel())
        if np.isfinite(turn).all() and np.linalg.norm(shift) <= LONGEST_STEP
        else None
    )


def chained(steps: Iterable[CameraStep]) -> tuple[Path2D, int]:
    """The path as (forward, left), and the number of failed steps.

    A failed step repeats the last good one's translation without turning. DrivingGen turns it at random.
    """
    pose = np.eye(4)
    guess = np.eye(4)
    failures = 0
    places = [np.zeros(3)]
    for step in steps:
        failures += step is None
        pose = pose @ np.linalg.inv(guess if step is None else step)
        guess = guess if step is None else rigid(np.eye(3), step[:3, 3])
        places.append(pose[:3, 3])
    return np.array(places)[:, [2, 0]] * [1, -1], failures
