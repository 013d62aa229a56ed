"""Odometry without a depth network: directions from epipolar geometry, lengths from the road's known distance."""

from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from codrive.pipeline.clips.projection import lift, pixel_centres, project, rigid
from codrive.pipeline.evaluate.matching import Matches, RgbVideo
from codrive.pipeline.evaluate.odometry import CameraStep

LENGTHS = np.arange(0, 5, 0.025)  # metres a frame
STEADINESS = 0.6  # correlation given up for a change in speed of one metre a frame
# The patch of road, which begins at the image's lower edge.
LANE_HALF_WIDTH = 2.5
ROAD_AHEAD = 10.0
STILL = 0.15  # pixels
MOST_PIXELS = 6000


def road_steps(
    matches: Iterable[Matches], video: RgbVideo, intrinsics: np.ndarray, camera_height: float
) -> list[CameraStep]:
    directions = [_direction(pairs, intrinsics) for pairs in matches]
    moving = [step[:3, 3] for step in directions if step is not None and abs(step[2, 3]) > 0.7]
    # A car moves along the road, so the direction of travel gives the road's tilt in the camera.
    tilt = float(np.median([shift[1] / shift[2] for shift in moving])) if moving else 0.0
    road, pixels = _road_patch(video.shape[1:3], intrinsics, tilt, camera_height)
    if len(road) < 20:
        return [None] * len(directions)
    # Lane lines look the same after any step; only edges across the road tell how far it went.
    edges = [
        cv2.Sobel(cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1), -1, 0, 1)
        for frame in video
    ]
    edges = [np.tanh(edge / 20) for edge in edges]  # so that one sharp shadow does not outvote the asphalt
    fits = np.zeros((len(directions), len(LENGTHS)))
    for index, step in enumerate(directions):
        if step is not None and not step[:3, 3].any():
            fits[index] = -LENGTHS
        elif step is not None:
            # The patch is taken from whichever frame is further along, so that the other sees all of it.
            near, far = (index + 1, index) if step[2, 3] < 0 else (index, index + 1)
            far_from_near = np.linalg.inv(step) if near > far else step
            fits[index] = _correlations(edges[near], edges[far], road, pixels, far_from_near, intrinsics)
    return [
        None if step is None else rigid(step[:3, :3], length * step[:3, 3])
        for step, length in zip(directions, _steadiest(fits), strict=True)
    ]


def _direction(pairs: Matches, intrinsics: np.ndarray) -> CameraStep:
    """The step with a translation of length 1, or 0 if nothing moved."""
    if len(pairs.before) < 12:
        return None
    if np.median(np.linalg.norm(pairs.after - pairs.before, axis=1)) < STILL * pairs.tolerance:
        return np.eye(4)
    essential, inliers = cv2.findEssentialMat(
        pairs.before, pairs.after, intrinsics, cv2.RANSAC, 0.9999, min(pairs.tolerance, 1) / 2
    )
    if essential is None or inliers.sum() < 8:
        return None
    _, rotation, shift, _ = cv2.recoverPose(essential[:3], pairs.before, pairs.after, intrinsics, mask=inliers.copy())
    before, after = (
        lift(pixels, np.ones(len(pixels)), intrinsics, np.eye(4)) for pixels in (pairs.before, pairs.after)
    )

    def distances_from_epipolar_lines(motion: np.ndarray) -> np.ndarray:
        lines = np.cross(motion[3:], before @ cv2.Rodrigues(motion[:3])[0].T)
        errors = (lines * after).sum(axis=1) / (np.hypot(lines[:, 0], lines[:, 1]) + 1e-9) * intrinsics[0, 0]
        return np.append(errors, np.linalg.norm(motion[3:]) - 1)

    start = np.concatenate([cv2.Rodrigues(rotation)[0].ravel(), shift.ravel()])
    motion = least_squares(distances_from_epipolar_lines, start, loss="cauchy", f_scale=0.3, max_nfev=15).x
    return rigid(cv2.Rodrigues(motion[:3])[0], motion[3:] / np.linalg.norm(motion[3:]))


def _road_patch(
    size: tuple[int, ...], intrinsics: np.ndarray, tilt: float, camera_height: float
) -> tuple[np.ndarray, np.ndarray]:
    pixels = pixel_centres(np.ones(size, bool))
    rays = lift(pixels, np.ones(len(pixels)), intrinsics, np.eye(4))
    descent = rays @ (np.array([0, 1, -tilt]) / np.hypot(1, tilt))
    points = rays * (camera_height / np.maximum(descent, 1e-6))[:, None]
    on_road = (
        (descent > 0.01) & (np.abs(points[:, 0]) < LANE_HALF_WIDTH) & (points[:, 2] < points[:, 2].min() + ROAD_AHEAD)
    )
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(on_road))[:MOST_PIXELS]
    return points[chosen], pixels[chosen]


def _correlations(
    near: np.ndarray,
    far: np.ndarray,
    road: np.ndarray,
    pixels: np.ndarray,
    far_from_near: np.ndarray,
    intrinsics: np.ndarray,
) -> Float[np.ndarray, " length"]:
    moved = road @ far_from_near[:3, :3].T + LENGTHS[:, None, None] * far_from_near[:3, 3]
    there = (project(moved.astype(np.float32), intrinsics, np.eye(4))[0] - 0.5).astype(np.float32)
    found = cv2.remap(far, there[..., 0], there[..., 1], cv2.INTER_LINEAR)
    patch = near[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]
    found = found - found.mean(axis=1, keepdims=True)
    patch = patch - patch.mean()
    return np.asarray(found @ patch / (np.linalg.norm(found, axis=1) * np.linalg.norm(patch) + 1e-6))


def _steadiest(fits: Float[np.ndarray, "step length"]) -> Float[np.ndarray, " step"]:
    """The lengths with the best total fit, less a price for each change in speed (Viterbi)."""
    price = STEADINESS * np.abs(LENGTHS[:, None] - LENGTHS)
    total = np.zeros(len(LENGTHS))
    origins = []
    for fit in fits:
        origins.append((total - price).argmax(axis=1))
        total = (total - price).max(axis=1) + fit
    chosen = [int(total.argmax())]
    for origin in reversed(origins[1:]):
        chosen.append(origin[chosen[-1]])
    return np.asarray(LENGTHS[chosen[::-1]])
