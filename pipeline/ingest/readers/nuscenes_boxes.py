"""nuScenes' annotations, which it has at its key frames, twice a second."""

import math
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec import Struct

from codrive.pipeline.clips.actors import ACTOR_KINDS, ActorKind
from codrive.pipeline.ingest.actors import LabelledBoxes
from codrive.pipeline.ingest.readers.common import read_json
from codrive.pipeline.ingest.readers.nuscenes_tables import Position, Quaternion, Sample, table_chunks

# By any part of a category's name, such as vehicle.bus.rigid. Cones, barriers and animals are no actors.
KINDS: dict[str, ActorKind] = {
    **dict.fromkeys(["car", "police"], "car"),
    **dict.fromkeys(["van", "ambulance"], "van"),
    **dict.fromkeys(["truck", "bus", "trailer", "construction"], "truck"),
    **dict.fromkeys(["bicycle", "motorcycle"], "cyclist"),
    "pedestrian": "pedestrian",
}
TABLES = ("sample_annotation.json", "instance.json", "category.json", "attribute.json")


class NamedRow(Struct):
    token: str
    name: str


class InstanceRow(Struct, gc=False):
    token: str
    category_token: str


class Annotation(Struct, gc=False):
    sample_token: str
    instance_token: str
    translation: Position  # of the centre
    size: Position  # width, length, height
    rotation: Quaternion
    attribute_tokens: tuple[str, ...] = ()


def read_boxes(folder: Path) -> dict[str, LabelledBoxes]:
    """By the scene's token. The test split has none."""
    if not all((folder / name).exists() for name in TABLES):
        return {}
    kinds = {
        category.token: ACTOR_KINDS.index(KINDS[word])
        for category in read_json(folder / "category.json", list[NamedRow])
        for word in category.name.split(".")
        if word in KINDS
    }
    instances = {
        instance.token: (number, kinds[instance.category_token])
        for number, instance in enumerate(read_json(folder / "instance.json", list[InstanceRow]))
        if instance.category_token in kinds
    }
    samples = {sample.token: sample for sample in read_json(folder / "sample.json", list[Sample])}
    attributes = read_json(folder / "attribute.json", list[NamedRow])
    riderless = {attribute.token for attribute in attributes if attribute.name == "cycle.without_rider"}
    values: dict[str, array[float]] = defaultdict(lambda: array("d"))  # the table has over a million rows
    for annotations in table_chunks(folder / "sample_annotation.json", list[Annotation]):
        for box in annotations:
            is_actor = box.instance_token in instances and riderless.isdisjoint(box.attribute_tokens)
            if is_actor and (sample := samples.get(box.sample_token)):
                width, length, height = box.size
                own = values[sample.scene_token]
                own.extend(instances[box.instance_token])
                own.extend([sample.timestamp / 1e6, *box.translation, _yaw(*box.rotation), length, width, height])
    return {scene: _boxes(np.reshape(own, (-1, 10))) for scene, own in values.items()}


def _yaw(w: float, x: float, y: float, z: float) -> float:
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def _boxes(rows: np.ndarray) -> LabelledBoxes:
    kinds = [ACTOR_KINDS[int(index)] for index in rows[:, 1]]
    return LabelledBoxes.from_centres(rows[:, 0].tolist(), kinds, rows[:, 2:].tolist())
