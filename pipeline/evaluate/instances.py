"""Soft hit rate and localisation error: is a road user where the poses put it? (appendix B.1.3)"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from codrive.pipeline.clips.projection import lift, project
from codrive.pipeline.evaluate.protocol import PROTOCOL

GATES = ("behind", "too_small", "too_far", "touches_edge", "scored")  # table 5; the first that applies counts
ABSENT = "absent"  # an actor that has not yet come, or has gone


@dataclass(frozen=True)
class Detections:
    """One frame's road users."""

    boxes: Float[np.ndarray, "found xyxy"]
    scores: Float[np.ndarray, " found"]
    depths: Float[np.ndarray, " found"]  # the median inside each box
    tracks: Int[np.ndarray, " found"]  # -1 where the tracker gave no identity
    are_vehicles: Bool[np.ndarray, " found"]

    def only(self, chosen: slice | np.ndarray) -> Self:
        return type(self)(*(values[chosen] for values in vars(self).values()))


@dataclass(frozen=True)
class Expected:
    """Where the poses put the target in one view. It depends on no pixel, so it is the same for every method."""

    centres: Float[np.ndarray, "time 3"]
    boxes: Float[np.ndarray, "time xyxy"]
    depths: Float[np.ndarray, " time"]
    gates: list[str]

    @cached_property
    def window(self) -> list[int]:
        return [time for time, gate in enumerate(self.gates) if gate == "scored"]


def expected(
    corners: Float[np.ndarray, "time target 8 3"],
    present: Bool[np.ndarray, "time target"],
    observer: Float[np.ndarray, "time 4 4"],
    intrinsics: np.ndarray,
    height: int,
    width: int,
) -> list[Expected]:
    """For each target, from its box's corners in the world."""
    projected = [project(points, intrinsics, camera) for points, camera in zip(corners, observer, strict=True)]
    pixels, corner_depths = map(np.array, zip(*projected, strict=True))
    boxes = np.concatenate([pixels.min(axis=2), pixels.max(axis=2)], axis=-1)
    depths = corner_depths.mean(axis=2)
    clipped = np.clip(boxes, 0, [width, height] * 2)
    applies = {
        ABSENT: ~present,
        "behind": depths <= 0,
        "too_small": np.prod(clipped[..., 2:] - clipped[..., :2], axis=-1) < PROTOCOL.smallest_box * height * width,
        "too_far": depths > PROTOCOL.farthest,
        "touches_edge": (corner_depths.min(axis=2) <= 0) | (clipped != boxes).any(axis=-1),
    }
    gates = np.select(list(applies.values()), list(applies), "scored")
    centres = corners.mean(axis=2)
    return [
        Expected(centres[:, target], boxes[:, target], depths[:, target], gates[:, target].tolist())
        for target in range(corners.shape[1])
    ]


def decay(x: np.ndarray | float, tau: float, kappa: float) -> np.ndarray:
    """Equation 32."""
    return np.asarray(np.clip((kappa - np.asarray(x)) / (kappa - tau), 0, 1))


def middle(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.asarray(boxes[..., :2] + boxes[..., 2:]) / 2)


def soft_hit(target: Expected, video: Sequence[Detections]) -> tuple[float, dict[int, float]]:
    """Equations 33-38, for a view in which the target is expected; and the chosen track's score in each frame."""
    tracks: dict[int, dict[int, tuple[float, float]]] = defaultdict(dict)
    for time in target.window:
        box = target.boxes[time]
        found = video[time]
        if not len(found.tracks):
            continue
        deviations = np.linalg.norm(middle(found.boxes) - middle(box), axis=1) / np.linalg.norm(box[2:] - box[:2])
        agreements = decay(np.abs(found.depths / target.depths[time] - 1), *PROTOCOL.depth_kernel)
        for track, deviation, agreement in zip(found.tracks, deviations, agreements, strict=True):
            if track >= 0:
                tracks[track][time] = deviation, agreement
    by_frame = dict.fromkeys(target.window, 0.0)
    admitted = [frames for frames in tracks.values() if len(frames) / len(target.window) >= PROTOCOL.least_coverage]
    if not admitted:
        return 0.0, by_frame
    nearest = min(admitted, key=lambda frames: np.mean([deviation for deviation, _ in frames.values()]))
    deviations, agreements = np.array(list(nearest.values())).T
    by_frame |= zip(nearest, (decay(deviations, *PROTOCOL.deviation_kernel) * agreements).tolist(), strict=True)
    coverage = len(nearest) / len(target.window)
    return float(coverage * decay(deviations.mean(), *PROTOCOL.deviation_kernel) * agreements.mean()), by_frame


def overlaps(boxes: Float[np.ndarray, "found xyxy"], box: Float[np.ndarray, " xyxy"]) -> Float[np.ndarray, " found"]:
    shared = np.prod(np.clip(np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]), 0, None), axis=1)
    return np.asarray(shared / (np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) + np.prod(box[2:] - box[:2]) - shared))


def localisation_errors(
    target: Expected, video: Sequence[Detections], observer: Float[np.ndarray, "time 4 4"], intrinsics: np.ndarray
) -> dict[int, float]:
    """Equations 39 and 40, for each frame with a hit."""
    errors = {}
    for time in target.window:
        found = video[time]
        if not len(found.boxes):
            continue
        overlap = overlaps(found.boxes, target.boxes[time]) * (found.scores >= PROTOCOL.confident)
        if overlap.max() > PROTOCOL.hit_overlap:
            best = [overlap.argmax()]
            place = lift(middle(found.boxes[best]), found.depths[best], intrinsics, observer[time])
            errors[time] = float(np.linalg.norm(place - target.centres[time]))
    return errors
