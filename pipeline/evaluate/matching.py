"""Points that two neighbouring frames have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

type RgbVideo = UInt8[np.ndarray, "time height width 3"]
FLOW_HEIGHT = 144  # smaller frames are enlarged to this, so that a window fits between their details


@dataclass(frozen=True)
class Matches:
    before: Float[np.ndarray, "point 2"]
    after: Float[np.ndarray, "point 2"]
    tolerance: float  # pixels within which a match agrees with a motion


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


def _enlarged(grey: np.ndarray, zoom: int) -> np.ndarray:
    """The steps in a slanted marking look like corners and stand still as the road moves, so they are blurred away."""
    if zoom == 1:
        return grey
    return cv2.GaussianBlur(
        cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC), (0, 0), 0.85 * zoom
    )


def flow_matches(video: RgbVideo, static: Bool[np.ndarray, "time height width"]) -> Iterator[Matches]:
    """Corners followed by Lucas-Kanade and back again. It still works at 48x80, where SIFT finds almost nothing."""
    zoom = max(1, FLOW_HEIGHT // video.shape[1])
    greys = (_enlarged(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), zoom) for frame in video)
    for (earlier, later), mask in zip(pairwise(greys), static, strict=False):
        large = len(earlier) > 2 * FLOW_HEIGHT
        allowed = mask.astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
        corners = cv2.goodFeaturesToTrack(earlier, 400 if large else 150, 0.005, len(earlier) / 45, mask=allowed)
        if corners is None:
            yield Matches(np.empty((0, 2)), np.empty((0, 2)), 1.0)
            continue
        # The coarsest level is 24 to 48 rows high, where even the nearest road moves by less than a window.
        follow = partial(cv2.calcOpticalFlowPyrLK, winSize=(15, 15), maxLevel=int(np.log2(len(earlier) / 24)))
        there, found, _ = follow(earlier, later, corners, corners.copy())
        back, found_back, _ = follow(later, earlier, there, there.copy())
        kept = np.logical_and(found, found_back).ravel() & (
            np.linalg.norm((back - corners).reshape(-1, 2), axis=1) < 0.5
        )
        before, after = ((points.reshape(-1, 2)[kept].astype(float) + 0.5) / zoom for points in (corners, there))
        yield Matches(before, after, tolerance=1.5 / zoom)


MATCHERS = {"sift": sift_matches, "flow": flow_matches}
