"""PandaSet's cuboids. They are pickled pandas tables, which are read here without letting the pickle run any code."""

import gzip
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from codrive.pipeline.clips.actors import ActorKind
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.ingest.actors import LabelledBoxes
from codrive.pipeline.ingest.readers.common import read_json, reading

KINDS: dict[str, ActorKind] = {
    **dict.fromkeys(["Car", "Pickup Truck"], "car"),
    **dict.fromkeys(["Emergency Vehicle", "Other Vehicle - Uncommon"], "van"),
    **dict.fromkeys(["Medium-sized Truck", "Semi-truck", "Bus", "Towed Object"], "truck"),
    **dict.fromkeys(["Other Vehicle - Construction Vehicle", "Train", "Tram / Subway"], "truck"),
    **dict.fromkeys(["Bicycle", "Motorcycle", "Motorized Scooter", "Other Vehicle - Pedicab"], "cyclist"),
    **dict.fromkeys(["Pedestrian", "Pedestrian with Object"], "pedestrian"),
}
FORWARD_LIDAR = 1  # where both lidars see a moving actor it has two cuboids, and this one's is the second
HARMLESS = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("builtins", "slice"): slice,
}


class PandasObject:
    """Stands for any of pandas' classes and functions, and only keeps what the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class TableUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pandas."):
            return PandasObject
        if harmless := HARMLESS.get((module.replace("._core.", ".core."), name)):
            return harmless
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no part of a table")


def read_boxes(sequence: Path) -> LabelledBoxes | None:
    folder = sequence / "annotations/cuboids"
    if not folder.exists():
        return None
    ids = []
    kinds = []
    rows = []
    for index, time in enumerate(read_json(sequence / "lidar/timestamps.json", list[float])):
        for cuboid in _read_cuboids(folder / f"{index:02d}.pkl.gz"):
            is_second = cuboid["cuboids.sensor_id"] == FORWARD_LIDAR and cuboid["cuboids.sibling_id"] != "-"
            if cuboid["label"] not in KINDS or is_second or cuboid.get("attributes.rider_status") == "Without Rider":
                continue
            ids.append(cuboid["uuid"])
            kinds.append(KINDS[cuboid["label"]])
            centre = [cuboid[f"position.{axis}"] for axis in "xyz"]
            # A cuboid's length lies along its y axis.
            rows.append([time, *centre, cuboid["yaw"] + math.pi / 2, *(cuboid[f"dimensions.{axis}"] for axis in "yxz")])
    return LabelledBoxes.from_centres(ids, kinds, rows)


def _read_cuboids(path: Path) -> list[dict[str, Any]]:
    names = ["uuid", "label", "yaw", "cuboids.sensor_id", "cuboids.sibling_id"]
    names += [f"{part}.{axis}" for part in ("position", "dimensions") for axis in "xyz"]
    with reading(path), gzip.open(path) as file:
        try:
            columns = _columns(TableUnpickler(file).load())
            names += columns.keys() & {"attributes.rider_status"}  # there only in frames that have a cycle
            return [dict(zip(names, row, strict=True)) for row in zip(*(columns[name] for name in names), strict=True)]
        except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError) as error:
            raise BadRecording(f"{path} is not a table of cuboids as PandaSet publishes them: {error}") from error


def _columns(table: Any) -> dict[str, np.ndarray]:
    """pandas 1.0 keeps the columns of each type in one block, with a row for each, and their names in an index."""
    _, blocks, indexes, _ = table.state["_data"].state
    return {
        name: column
        for block, index in zip(blocks, indexes, strict=True)
        for name, column in zip(index.arguments[1]["data"], block, strict=True)
    }
