"""Points that two neighbouring frames have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

type RgbVideo = UInt8[np.ndarray, "time height width 3"]
type Corners = Float[np.ndarray, "corner 2"]
CORNER_SPACING = 1 / 45  # of the image's height
LONGEST_TRACK = 10  # steps; Lucas-Kanade slips as a corner grows
STILL = 0.15  # of the tolerance
FLOW_HEIGHT = 144  # smaller frames are enlarged to this, so that a window fits between their details


@dataclass(frozen=True)
class Matches:
    before: Float[np.ndarray, "point 2"]
    after: Float[np.ndarray, "point 2"]
    tolerance: float  # pixels within which a match agrees with a motion

    @property
    def is_still(self) -> bool:
        moved = np.linalg.norm(self.after - self.before, axis=1)
        return bool(len(moved) and np.median(moved) < STILL * self.tolerance)


def sift_features(video: RgbVideo, static: Bool[np.ndarray, "time height width"]) -> Iterator[tuple[Any, Any]]:
    """Each frame's key points and their descriptions, with DrivingGen's settings."""
    height, width = video.shape[1:3]
    allowed = static.astype(np.uint8)
    allowed[:, height // 2 :] = allowed[:, :, : int(0.03 * width)] = allowed[:, :, int(0.97 * width) :] = 0
    sift = cv2.SIFT.create(nfeatures=2500, contrastThreshold=0.015, edgeThreshold=7, sigma=1.3)
    for frame, mask in zip(video, allowed, strict=True):
        yield sift.detectAndCompute(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), mask)


def sift_matches(video: RgbVideo, static: Bool[np.ndarray, "time height width"]) -> Iterator[Matches]:
    """DrivingGen's ratio test, with an exact search in place of its randomised one."""
    for (earlier, earlier_looks), (later, later_looks) in pairwise(sift_features(video, static)):
        nearest = cv2.BFMatcher().knnMatch(earlier_looks, later_looks, k=2) if earlier and len(later) > 1 else []
        kept = [best for best, second in nearest if best.distance < 0.7 * second.distance]
        pairs = (
            np.array([(earlier[match.queryIdx].pt, later[match.trainIdx].pt) for match in kept]).reshape(-1, 2, 2) + 0.5
        )
        yield Matches(pairs[:, 0], pairs[:, 1], tolerance=8.0)


def _enlarged_greys(video: RgbVideo) -> tuple[list[np.ndarray], int]:
    """The steps in a slanted marking look like corners and stand still as the road moves, so they are blurred away."""
    zoom = max(1, FLOW_HEIGHT // video.shape[1])
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in video]
    if zoom > 1:
        enlarged = (cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC) for grey in greys)
        greys = [cv2.GaussianBlur(grey, (0, 0), 0.85 * zoom) for grey in enlarged]
    return greys, zoom


def _corners(grey: np.ndarray, allowed: np.ndarray, have: int = 0) -> Corners:
    wanted = 400 if len(grey) > 2 * FLOW_HEIGHT else 150
    found = cv2.goodFeaturesToTrack(grey, max(1, wanted - have), 0.005, CORNER_SPACING * len(grey), mask=allowed)
    return np.empty((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def _followed(earlier: np.ndarray, later: np.ndarray, corners: Corners) -> tuple[Corners, Bool[np.ndarray, " corner"]]:
    """Where Lucas-Kanade finds the corners, and which of them it follows back to where they were."""
    if not len(corners):
        return corners, np.zeros(0, bool)
    # The coarsest level is 24 to 48 rows high, where even the nearest road moves by less than a window.
    follow = partial(cv2.calcOpticalFlowPyrLK, winSize=(15, 15), maxLevel=int(np.log2(len(earlier) / 24)))
    there, found, _ = follow(earlier, later, corners, corners.copy())
    back, found_back, _ = follow(later, earlier, there, np.copy(there))
    return there, np.logical_and(found, found_back).ravel() & (np.linalg.norm(back - corners, axis=1) < 0.5)


def _matches(before: Corners, after: Corners, zoom: int) -> Matches:
    return Matches((before.astype(float) + 0.5) / zoom, (after.astype(float) + 0.5) / zoom, tolerance=1.5 / zoom)


def flow_matches(video: RgbVideo, static: Bool[np.ndarray, "time height width"]) -> Iterator[Matches]:
    """Corners followed by Lucas-Kanade and back again. It still works at 48x80, where SIFT finds almost nothing."""
    greys, zoom = _enlarged_greys(video)
    for (earlier, later), mask in zip(pairwise(greys), static, strict=False):
        corners = _corners(earlier, mask.astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1))
        there, kept = _followed(earlier, later, corners)
        yield _matches(corners[kept], there[kept], zoom)


def lasting_matches(video: RgbVideo) -> Iterator[tuple[Int[np.ndarray, " point"], Matches]]:
    """As `flow_matches`, but a corner is kept for several steps, under one number."""
    greys, zoom = _enlarged_greys(video)
    corners: Corners = np.empty((0, 2), np.float32)
    ages = np.empty(0, int)  # of every corner so far
    numbers = np.empty(0, int)
    for earlier, later in pairwise(greys):
        free = np.ones_like(earlier)
        for place in corners.round().astype(int).tolist():
            cv2.circle(free, place, int(CORNER_SPACING * len(earlier)), (0,), cv2.FILLED)
        new = _corners(earlier, free, len(corners))
        corners = np.concatenate([corners, new])
        numbers = np.concatenate([numbers, len(ages) + np.arange(len(new))])
        ages = np.pad(ages, (0, len(new)))
        there, kept = _followed(earlier, later, corners)
        matches = _matches(corners[kept], there[kept], zoom)
        yield numbers[kept], matches
        if not matches.is_still:  # corners outlast a stop, and so carry the scale across it
            ages[numbers] += 1
        kept &= ages[numbers] < LONGEST_TRACK
        corners = there[kept]
        numbers = numbers[kept]


MATCHERS = {"sift": sift_matches, "flow": flow_matches}
