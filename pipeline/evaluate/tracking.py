"""From each frame's boxes to masks, depths and identities."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.evaluate.instances import Detections, overlaps
from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.evaluate.protocol import PROTOCOL

type Boxes = Float[np.ndarray, "found xyxy_score_vehicle"]  # the last column is 0 for people and animals


def _region(box: np.ndarray) -> tuple[slice, slice]:
    left = max(0, int(box[0]))
    top = max(0, int(box[1]))
    return slice(top, max(top + 1, math.ceil(box[3]))), slice(left, max(left + 1, math.ceil(box[2])))


def static_pixels(video: Sequence[Boxes], height: int, width: int) -> Bool[np.ndarray, "time height width"]:
    static = np.ones((len(video), height, width), bool)
    for mask, boxes in zip(static, video, strict=True):
        for box in boxes[boxes[:, 4] >= PROTOCOL.confident]:
            mask[_region(box)] = False
    return static


def track_road_users(
    name: str, video: RgbVideo, boxes: Sequence[Boxes]
) -> list[tuple[Boxes, Int[np.ndarray, " found"]]]:
    """Each frame's boxes, and their identities."""
    import supervision
    import trackers

    kind = trackers.ByteTrackTracker if name == "bytetrack" else trackers.BoTSORTTracker
    confident = PROTOCOL.confident
    tracker = kind(
        frame_rate=RATE,
        track_activation_threshold=confident,
        high_conf_det_threshold=confident,
        iou=trackers.BIoU(PROTOCOL.tracking_buffer),
    )
    tracked = []
    for frame, found in zip(video, boxes, strict=True):
        found = found[(found[:, 2:4] - found[:, :2] > 0.5).all(axis=1)]
        detections = supervision.Detections(found[:, :4], confidence=found[:, 4], data={"row": np.arange(len(found))})
        # BoT-SORT takes the camera's own motion from the frames.
        result = tracker.update(detections, np.ascontiguousarray(frame[..., ::-1]) if name == "botsort" else None)
        identities = np.full(len(found), -1)
        if len(result):
            identities[np.asarray(result.data["row"])] = result.tracker_id
        tracked.append((found, identities))
    _name_first_detections(tracked)
    return tracked


def _name_first_detections(tracked: list[tuple[Boxes, np.ndarray]]) -> None:
    """Trackers name a track only at its second detection, which would cost every track one frame of coverage."""
    known = {-1, *tracked[0][1]}
    for (earlier, earlier_identities), (boxes, identities) in pairwise(tracked):
        for box, identity in zip(boxes, identities, strict=True):
            if identity not in known:
                known.add(identity)
                overlap = overlaps(earlier[:, :4], box[:4]) * (earlier_identities < 0)
                if overlap.max(initial=0) > 0:
                    earlier_identities[overlap.argmax()] = identity


def with_depths(
    tracked: Sequence[tuple[Boxes, np.ndarray]], depth: Float[np.ndarray, "time height width"]
) -> list[Detections]:
    video = []
    for (boxes, identities), depths in zip(tracked, depth, strict=True):
        medians = np.array([np.median(depths[_region(box)]) for box in boxes])
        video.append(Detections(boxes[:, :4], boxes[:, 4], medians, identities, boxes[:, 5] > 0))
    return video
