"""Reasons to leave a clip out, from its poses and its pictures."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

import cv2
import numpy as np
from jaxtyping import Float, Float64
from scipy.spatial.distance import pdist

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import BadRecording

FASTEST = 70.0  # m/s
LARGEST_JERK = 1.0  # metres off the line between a pose's neighbours
LARGEST_TURN = 20.0  # degrees from frame to frame
DARKEST = 26  # luma, where black is 16
CameraPoses = Float64[np.ndarray, "time 4 4"]
Thumbnails = Float[np.ndarray, "time row column"]
# These say that the data is damaged, and count toward max_bad_share. The others are part of any real footage.
FAULTS = {"unreadable", "pose jump", "wrong direction"}


class Rejected(BadRecording):
    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


def steps_of(poses: CameraPoses) -> Float64[np.ndarray, "step 3"]:
    return np.diff(poses[:, :3, 3], axis=0)


def check_motion(poses: CameraPoses, times: np.ndarray) -> None:
    if not np.isfinite(poses).all():
        raise Rejected("pose jump", "a pose is not finite")
    intervals = np.maximum(np.diff(times), 1e-3)[:, None]
    velocities = steps_of(poses) / intervals
    if (speed := np.linalg.norm(velocities, axis=1).max(initial=0)) > FASTEST:
        raise Rejected("pose jump", f"its poses move at {speed:.0f} m/s. They must be in metres, without jumps")
    off_line = np.diff(velocities, axis=0) / (1 / intervals[:-1] + 1 / intervals[1:])
    if (jerk := np.linalg.norm(off_line, axis=1).max(initial=0)) > LARGEST_JERK:
        raise Rejected("pose jump", f"a pose lies {jerk:.1f} m off the line between its neighbours")
    cosines = ((poses[1:, :3, :3] * poses[:-1, :3, :3]).sum(axis=(1, 2)) - 1) / 2
    if (turn := np.degrees(np.arccos(np.clip(cosines.min(initial=1), -1, 1)))) > LARGEST_TURN:
        raise Rejected("pose jump", f"the camera turns {turn:.0f} degrees from one frame to the next")


def check_sides(rig: Mapping[str, Float64[np.ndarray, "4 4"]]) -> None:
    rightward = {view: pose[:3, 2] @ rig["center"][:3, 0] for view, pose in rig.items()}
    if rightward.get("left", 0) > rightward.get("right", 0) + 0.1:
        raise Rejected("wrong direction", "the left camera looks to the right of the right one")


def check_direction(poses: CameraPoses, greys: Sequence[np.ndarray]) -> None:
    """Of the camera that is to look ahead."""
    steps = steps_of(poses)
    ahead = (steps * poses[1:, :3, 2]).sum(axis=1)
    travelled = np.linalg.norm(steps, axis=1).sum()
    if poses[:, 2, 1].mean() > -0.7:
        raise Rejected("wrong direction", "the camera is not upright. Its y must point down, and the world's z up")
    if travelled < 2:
        return
    if np.abs(ahead).sum() < 0.75 * travelled:
        raise Rejected("wrong direction", "the center camera does not look along the direction of travel")
    # Inverted poses say that the car reverses, while its pictures stream outward as they do going forward.
    if ahead.sum() < -0.5 * travelled and sum(_growth(*pair) for pair in pairwise(greys)) > 0:
        raise Rejected(
            "wrong direction",
            "its poses move backward while its pictures move forward. They look inverted, and must map camera to world",
        )


def _growth(earlier: np.ndarray, later: np.ndarray) -> float:
    """How much the picture's corners spread apart, which turning alone does not make them do."""
    corners = cv2.goodFeaturesToTrack(earlier, 200, 0.01, 3)
    if corners is None:
        return 0.0
    moved, found, _ = cv2.calcOpticalFlowPyrLK(earlier, later, corners, corners.copy(), winSize=(11, 11))
    before, after = (points.reshape(-1, 2)[found.ravel() > 0] for points in (corners, moved))
    return float(np.median(pdist(after) / pdist(before)) - 1) if len(before) > 2 else 0.0


def thumbnails(greys: Sequence[np.ndarray]) -> Thumbnails:
    return np.array([cv2.resize(grey, (40, 24), interpolation=cv2.INTER_AREA) for grey in greys], np.float32)


def check_pictures(greys: Sequence[np.ndarray], small: Thumbnails, poses: CameraPoses | None) -> None:
    if min(grey.max() for grey in greys) < DARKEST:
        raise Rejected("black", "a frame is black")
    stuck = np.abs(np.diff(small, axis=0)).mean(axis=(1, 2)) < 0.02
    if poses is not None:
        stuck &= np.linalg.norm(steps_of(poses), axis=1) * RATE > 1
        if stuck.any():
            stuck &= [np.abs(later.astype(np.int16) - earlier).max() <= 4 for earlier, later in pairwise(greys)]
    longest = max((len(list(run)) for value, run in groupby(stuck) if value), default=0)
    if longest >= (2 * RATE if poses is None else RATE // 2):
        raise Rejected("frozen", f"the picture does not change for {longest / RATE:.1f} s")


def check_continuity(small: Thumbnails, times: np.ndarray) -> None:
    """At a cut, two frames are far less alike than the pairs around them, however fast the picture moves."""
    # Sky above road is the same in any scene, so each row's mean is taken out.
    detail = (small - small.mean(axis=2, keepdims=True)).reshape(len(small), -1)
    spread = detail.var(axis=1) + 4  # with a floor, so that featureless frames all count as alike
    alike = ((detail[1:] * detail[:-1]).mean(axis=1) + 4) / np.sqrt(spread[1:] * spread[:-1])
    if len(alike) > 1:
        around = np.pad(alike, 1, mode="reflect")
        intervals = np.pad(np.diff(times), 1, mode="reflect")
        # After a dropped frame the picture has moved further, and that is no cut.
        comparable = intervals[1:-1] <= 1.4 * np.maximum(intervals[:-2], intervals[2:])
        if (comparable & (np.minimum(around[:-2], around[2:]) - alike > 0.35)).any():
            raise Rejected("scene cut", "the picture changes all at once")


def is_still(small: Thumbnails, poses: CameraPoses | None) -> bool:
    if len(small) < 2:
        return False
    if poses is not None:
        return bool(np.linalg.norm(poses[:, :3, 3] - poses[0, :3, 3], axis=1).max() < 1)
    # Traffic may cross in front of a waiting car, so half of the edges staying put is enough.
    edges = np.abs(np.diff(small[0], axis=1))
    strong = edges >= max(np.quantile(edges, 0.8), 2)
    change = np.abs(np.diff(small[1:], axis=2) - np.diff(small[0], axis=1))[:, strong] / edges[strong]
    return bool(strong.any() and np.median(change, axis=1).max() < 0.25)
