"""Soft hit rate and localisation error: is the other vehicle where the poses put it? (appendix B.1.3)"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Float, Int

from codrive.pipeline.clips.projection import lift, project
from codrive.pipeline.evaluate.protocol import PROTOCOL

GATES = ("behind", "too_small", "too_far", "touches_edge", "scored")  # table 5; the first that applies counts
CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True)
class Detections:
    """One frame's vehicles."""

    boxes: Float[np.ndarray, "found xyxy"]
    scores: Float[np.ndarray, " found"]
    depths: Float[np.ndarray, " found"]  # the median inside each box
    tracks: Int[np.ndarray, " found"]  # -1 where the tracker gave no identity


@dataclass(frozen=True)
class Expected:
    """Where the poses put the target in one view. It depends on no pixel, so it is the same for every method."""

    centres: Float[np.ndarray, "time 3"]
    boxes: Float[np.ndarray, "time xyxy"]
    depths: Float[np.ndarray, " time"]
    gates: list[str]

    @property
    def window(self) -> list[int]:
        return [time for time, gate in enumerate(self.gates) if gate == "scored"]


def expected(
    target_rig: Float[np.ndarray, "time view 4 4"],
    observer: Float[np.ndarray, "time 4 4"],
    intrinsics: np.ndarray,
    height: int,
    width: int,
) -> Expected:
    centres = target_rig[:, :, :3, 3].mean(axis=1)
    axes = target_rig[:, target_rig.shape[1] // 2, :3, 2]
    boxes = []
    depths = []
    gates = []
    for centre, axis, camera in zip(centres, axes, observer, strict=True):
        cos, sin = axis[:2] / np.hypot(*axis[:2])
        corners = centre + (CORNERS * PROTOCOL.car_size) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        pixels, corner_depths = project(corners, intrinsics, camera)
        box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])
        depth = corner_depths.mean()
        clipped = np.clip(box, 0, [width, height] * 2)
        applies = [
            depth <= 0,
            np.prod(clipped[2:] - clipped[:2]) < PROTOCOL.smallest_box * height * width,
            depth > PROTOCOL.farthest,
            corner_depths.min() <= 0 or box[:2].min() <= 0 or box[2] >= width or box[3] >= height,
            True,
        ]
        boxes.append(box)
        depths.append(depth)
        gates.append(GATES[applies.index(True)])
    return Expected(centres, np.array(boxes), np.array(depths), gates)


def decay(x: np.ndarray | float, tau: float, kappa: float) -> np.ndarray:
    """Equation 32."""
    return np.asarray(np.clip((kappa - np.asarray(x)) / (kappa - tau), 0, 1))


def middle(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.asarray(boxes[..., :2] + boxes[..., 2:]) / 2)


def soft_hit(target: Expected, video: Sequence[Detections]) -> float:
    """Equations 33-38, for a view in which the target is expected."""
    tracks = defaultdict(list)
    for time in target.window:
        box = target.boxes[time]
        found = video[time]
        deviations = np.linalg.norm(middle(found.boxes) - middle(box), axis=1) / np.linalg.norm(box[2:] - box[:2])
        agreements = decay(np.abs(found.depths / target.depths[time] - 1), *PROTOCOL.depth_kernel)
        for track, deviation, agreement in zip(found.tracks, deviations, agreements, strict=True):
            if track >= 0:
                tracks[track].append((deviation, agreement))
    summaries = [(*np.mean(frames, axis=0), len(frames) / len(target.window)) for frames in tracks.values()]
    admitted = [summary for summary in summaries if summary[2] >= PROTOCOL.least_coverage]
    if not admitted:
        return 0.0
    deviation, agreement, coverage = min(admitted)
    return float(coverage * decay(deviation, *PROTOCOL.deviation_kernel) * agreement)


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
        overlap = overlaps(found.boxes, target.boxes[time]) * (found.scores >= PROTOCOL.confident)
        if overlap.max(initial=0) > PROTOCOL.hit_overlap:
            best = [overlap.argmax()]
            place = lift(middle(found.boxes[best]), found.depths[best], intrinsics, observer[time])
            errors[time] = float(np.linalg.norm(place - target.centres[time]))
    return errors
