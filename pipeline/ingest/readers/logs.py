"""Users' own logs: ROOT/SCENE/VEHICLE/ holds VIEW.csv, with VIEW.mp4 or a folder VIEW/, and rig.yaml."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, RootModel

from codrive.pipeline.clips.footage import VIDEOS, Images, Video
from codrive.pipeline.clips.format import VIEWS
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.tables import read_rows
from codrive.pipeline.ingest.readers.common import numbered_images
from codrive.pipeline.ingest.scenes import Camera, CamerasByView, RecordedScene, from_quaternions
from codrive.pipeline.params.base import Group, Positive
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.params.files import checked, read_yaml

COLUMNS = ("time", "x", "y", "z", "qw", "qx", "qy", "qz")
MOST_VEHICLES = 26


class Lens(Group):
    fx: Positive
    fy: Positive
    cx: Positive
    cy: Positive
    distortion: Annotated[tuple[float, ...], Field(min_length=4, max_length=5)] = (0, 0, 0, 0)


Lenses = RootModel[dict[Literal["left", "center", "right"], Lens]]


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    found: dict[Path, list[Path]] = defaultdict(list)
    for vehicle in sorted(source.root.glob("[!.]*/[!.]*/")):
        if any(path.stem.lower() in VIEWS for path in vehicle.iterdir()):
            found[vehicle.parent].append(vehicle)
    if not found:
        raise UserError(f"{source.root} holds no logs: there is no SCENE/VEHICLE/center.csv in it.")
    for scene, vehicles in found.items():
        files = [*visible_files(scene), source.root / "rig.yaml"]
        yield RecordedScene(name=scene.name, stamp=file_stamps(files, source.root), open=partial(_open, vehicles))


def _open(vehicles: list[Path]) -> list[CamerasByView]:
    if len(vehicles) > MOST_VEHICLES:
        raise BadRecording(f"it has {len(vehicles)} vehicles, and the limit is {MOST_VEHICLES}")
    rigs = [_rig(vehicle) for vehicle in vehicles]
    if any(rig.keys() != rigs[0].keys() for rig in rigs) or set(rigs[0]) not in ({"center"}, set(VIEWS)):
        raise BadRecording("every vehicle needs left, center and right, or every one center alone")
    return rigs


def _rig(vehicle: Path) -> CamerasByView:
    rig_file = next(filter(Path.exists, (folder / "rig.yaml" for folder in (vehicle, *vehicle.parents[:2]))), None)
    if rig_file is None:
        raise BadRecording(f"there is no rig.yaml in {vehicle} or in the two folders above it")
    try:
        lenses = checked(Lenses, read_yaml(rig_file), rig_file).root
    except UserError as error:
        raise BadRecording(str(error)) from error
    rig = {}
    for view, lens in lenses.items():
        own = [path for path in vehicle.iterdir() if path.stem.lower() == view]
        tables = [path for path in own if path.suffix.lower() == ".csv"]
        pictures = [path for path in own if path.is_dir() or path.suffix.lower() in VIDEOS]
        if len(tables) != 1 or len(pictures) != 1:
            raise BadRecording(f"{vehicle} needs {view}.csv, and one video or folder of images named {view}")
        rows = np.array([values for _, values in read_rows(tables[0], len(COLUMNS), COLUMNS)])
        rig[str(view)] = Camera(
            Images(numbered_images(visible_files(pictures[0]))) if pictures[0].is_dir() else Video(pictures[0]),
            rows[:, 0],
            from_quaternions(rows[:, 4:], rows[:, 1:4]),
            pinhole(lens.fx, lens.fy, lens.cx, lens.cy),
            lens.distortion,
        )
    return rig
