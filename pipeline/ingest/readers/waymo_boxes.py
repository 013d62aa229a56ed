"""Waymo's lidar labels, which are in the vehicle's frame, to boxes in the world."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codrive.pipeline.clips.actors import ActorKind
from codrive.pipeline.ingest.actors import LabelledBoxes, vehicle_kind

VEHICLE = 1
OTHER_KINDS: dict[int, ActorKind] = {2: "pedestrian", 4: "cyclist"}  # 3 is a sign
MID_FRAME = 0.05  # seconds from a frame's timestamp to the moment of its pose and its boxes


class WaymoLabel(NamedTuple):
    id: str
    kind: int
    microseconds: int
    world_from_vehicle: Sequence[float]
    box: Sequence[float]  # the centre's x, y and z; length, width and height; heading


def world_boxes(labels: Sequence[WaymoLabel]) -> LabelledBoxes | None:
    """None for the test split, which has no labels."""
    if not labels:
        return None
    actors = [label for label in labels if label.kind == VEHICLE or label.kind in OTHER_KINDS]
    kinds = []
    rows = []
    for label in actors:
        x, y, z, length, width, height, heading = label.box
        pose = np.reshape(label.world_from_vehicle, (4, 4))
        forward = pose[:2, :2] @ [np.cos(heading), np.sin(heading)]
        time = label.microseconds / 1e6 + MID_FRAME
        rows.append([time, *pose[:3] @ [x, y, z, 1], np.arctan2(forward[1], forward[0]), length, width, height])
        kinds.append(OTHER_KINDS.get(label.kind) or vehicle_kind(length, height))
    return LabelledBoxes.from_centres([label.id for label in actors], kinds, rows)
