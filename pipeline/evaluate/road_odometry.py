"""Odometry without a depth network: the path's shape from corners, and its scale from the road's known distance."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from scipy.ndimage import median_filter
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.projection import rays, rigid
from codrive.pipeline.evaluate.bundle import Sightings, adjusted
from codrive.pipeline.evaluate.matching import FLOW_HEIGHT, Matches, RgbVideo, lasting_matches
from codrive.pipeline.evaluate.odometry import CameraStep, poses_after, steps_between
from codrive.pipeline.evaluate.road_scale import to_scale

USUAL_STEP = 0.7  # metres; only a first guess


def road_steps(video: RgbVideo, intrinsics: np.ndarray, camera_height: float) -> list[CameraStep]:
    tracked = list(lasting_matches(video))
    directions = [_direction(matches, intrinsics) for _, matches in tracked]
    moving = np.array([step is not None and step[:3, 3].any() for step in directions])
    if not moving.any():
        return directions
    # Tolerances are in the pixels in which the corners were followed.
    zoom = max(1, FLOW_HEIGHT // video.shape[1])
    rough = poses_after(_rough_steps(directions, moving))
    poses = adjusted(rough, _sightings(tracked, zoom), np.diag([zoom, zoom, 1]) @ intrinsics)
    steps = steps_between(poses)
    steps[~moving, :3, 3] = 0
    scaled = to_scale(steps, video, intrinsics, camera_height)
    if scaled is None:
        return [None if moves else step for step, moves in zip(directions, moving, strict=True)]
    return [None if found is None else step for found, step in zip(directions, scaled, strict=True)]


def _rough_steps(directions: Sequence[CameraStep], moving: np.ndarray) -> Float[np.ndarray, "step 4 4"]:
    """Medians drop the single steps at which a near cyclist has outvoted the street."""
    steps = np.array([np.eye(4) if step is None else step for step in directions])
    turns = median_filter(Rotation.from_matrix(steps[:, :3, :3]).as_rotvec(), (3, 1), mode="mirror")
    shifts = np.zeros((len(steps), 3))
    shifts[moving] = USUAL_STEP * median_filter(steps[moving, :3, 3], (7, 1), mode="mirror")
    return rigid(Rotation.from_rotvec(turns).as_matrix(), shifts)


def _sightings(tracked: Sequence[tuple[np.ndarray, Matches]], zoom: int) -> Sightings:
    numbers = np.concatenate([own for own, _ in tracked])
    steps = np.repeat(np.arange(len(tracked)), [len(own) for own, _ in tracked])
    before = zoom * np.concatenate([matches.before for _, matches in tracked])
    after = zoom * np.concatenate([matches.after for _, matches in tracked])
    _, first, corners = np.unique(numbers, return_index=True, return_inverse=True)
    return Sightings(corners, steps[first[corners]], before[first[corners]], steps + 1, after)


def _direction(pairs: Matches, intrinsics: np.ndarray) -> CameraStep:
    """The step with a translation of length 1, or 0 if nothing moved."""
    if len(pairs.before) < 12:
        return None
    if pairs.is_still:
        return np.eye(4)
    essential, inliers = cv2.findEssentialMat(
        pairs.before, pairs.after, intrinsics, cv2.RANSAC, 0.9999, min(pairs.tolerance, 1) / 2
    )
    if essential is None or inliers.sum() < 8:
        return None
    _, rotation, shift, _ = cv2.recoverPose(essential[:3], pairs.before, pairs.after, intrinsics, mask=inliers.copy())
    before = rays(pairs.before, intrinsics)
    after = rays(pairs.after, intrinsics)

    def distances_from_epipolar_lines(motion: np.ndarray) -> np.ndarray:
        lines = np.cross(motion[3:], before @ cv2.Rodrigues(motion[:3])[0].T)
        errors = (lines * after).sum(axis=1) / (np.hypot(lines[:, 0], lines[:, 1]) + 1e-9) * intrinsics[0, 0]
        return np.append(errors, np.linalg.norm(motion[3:]) - 1)

    start = np.concatenate([cv2.Rodrigues(rotation)[0].ravel(), shift.ravel()])
    motion = least_squares(distances_from_epipolar_lines, start, loss="cauchy", f_scale=0.3, max_nfev=15).x
    return rigid(cv2.Rodrigues(motion[:3])[0], motion[3:] / np.linalg.norm(motion[3:]))
