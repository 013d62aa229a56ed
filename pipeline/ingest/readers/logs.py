"""Users' own logs: ROOT/SCENE/VEHICLE/ holds VIEW.csv, with VIEW.mp4 or a folder VIEW/, and rig.yaml."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, RootModel

from codrive.pipeline.clips.actors import ACTOR_KINDS
from codrive.pipeline.clips.footage import VIDEOS, Images, Video
from codrive.pipeline.clips.format import VIEWS, CameraName
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.tables import read_table
from codrive.pipeline.ingest.actors import LabelledBoxes
from codrive.pipeline.ingest.readers.image_names import in_order
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording, chosen_views, from_quaternions
from codrive.pipeline.params.base import Group, Positive
from codrive.pipeline.params.data import ClipSize, Source, Views
from codrive.pipeline.params.files import checked, read_yaml

COLUMNS = ("time", "x", "y", "z", "qw", "qx", "qy", "qz")
ACTORS = "actors.csv"
ACTOR_COLUMNS = ("time", "id", "kind", "x", "y", "z", "heading", "length", "width", "height")
MOST_VEHICLES = 26
MANOEUVRING = 3.0  # m/s; a slower vehicle may be reversing


def _opencv_model(terms: tuple[float, ...]) -> tuple[float, ...]:
    if len(terms) not in (4, 5, 8, 12, 14):
        raise ValueError(f"OpenCV's models have 4, 5, 8, 12 or 14 terms, not {len(terms)}")
    return terms


class Lens(Group):
    fx: Positive
    fy: Positive
    cx: Positive
    cy: Positive
    distortion: Annotated[tuple[float, ...], AfterValidator(_opencv_model)] = (0, 0, 0, 0)


Lenses = RootModel[dict[CameraName, Lens]]


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    found: dict[Path, list[Path]] = defaultdict(list)
    others: list[Path] = []
    for folder in sorted(source.root.glob("[!.]*/[!.]*/")):
        is_vehicle = any(path.stem.lower() in VIEWS for path in folder.iterdir())
        (found[folder.parent] if is_vehicle else others).append(folder)
    if not found:
        raise UserError(f"{source.root} holds no logs: there is no SCENE/VEHICLE/center.csv in it.")
    if others:
        say(f"{len(others)} folder(s) have no center camera and are passed over, such as {others[0]}.")
    for scene, vehicles in found.items():
        files = [*visible_files(scene), source.root / "rig.yaml"]
        yield RecordedScene(
            name=scene.name, stamp=file_stamps(files, source.root), open=partial(_open, vehicles, source.views)
        )


def _open(vehicles: list[Path], wanted: Views) -> Recording:
    if len(vehicles) > MOST_VEHICLES:
        raise BadRecording(f"it has {len(vehicles)} vehicles, and the limit is {MOST_VEHICLES}")
    rigs = []
    unread: set[str] = set()
    for vehicle in vehicles:
        lenses = _lenses(vehicle)
        if "center" not in lenses:
            raise BadRecording(f"the rig.yaml of {vehicle} has no camera named center, which is to look ahead")
        rig = {view: _camera(vehicle, view, lenses[view]) for view in chosen_views(lenses, wanted)}
        videos = {path.stem.lower() for path in vehicle.iterdir() if path.is_dir() or path.suffix.lower() in VIDEOS}
        unread |= {view for view in (videos | lenses.keys()) - rig.keys() if not view.startswith(".")}
        rigs.append(rig)
    if any(rig.keys() != rigs[0].keys() for rig in rigs):
        raise BadRecording("every vehicle needs the same cameras, such as left, center and right, or center alone")
    actors = vehicles[0].parent / ACTORS
    return Recording(rigs, _boxes(actors) if actors.exists() else None, sorted(unread))


def _lenses(vehicle: Path) -> dict[str, Lens]:
    rig_file = next(filter(Path.exists, (folder / "rig.yaml" for folder in (vehicle, *vehicle.parents[:2]))), None)
    if rig_file is None:
        raise BadRecording(f"there is no rig.yaml in {vehicle} or in the two folders above it")
    try:
        return checked(Lenses, read_yaml(rig_file), rig_file).root
    except UserError as error:
        raise BadRecording(str(error)) from error


def _camera(vehicle: Path, view: str, lens: Lens) -> RecordedCamera:
    own = [path for path in vehicle.iterdir() if path.stem.lower() == view]
    tables = [path for path in own if path.suffix.lower() == ".csv"]
    pictures = [path for path in own if path.is_dir() or path.suffix.lower() in VIDEOS]
    if len(tables) != 1 or len(pictures) != 1:
        raise BadRecording(f"{vehicle} needs {view}.csv, and one video or folder of images named {view}")
    table = read_table(tables[0], COLUMNS)
    return RecordedCamera(
        Images(in_order(visible_files(pictures[0]))) if pictures[0].is_dir() else Video(pictures[0]),
        table.times(),
        from_quaternions(table.stacked("qw", "qx", "qy", "qz"), table.stacked("x", "y", "z")),
        pinhole(lens.fx, lens.fy, lens.cx, lens.cy),
        lens.distortion,
    )


def _boxes(path: Path) -> LabelledBoxes:
    table = read_table(path, ACTOR_COLUMNS)
    kinds = table.columns["kind"]
    if unknown := set(kinds) - set(ACTOR_KINDS):
        raise BadRecording(f"{path} has the kind '{min(unknown)}', which is none of {', '.join(ACTOR_KINDS)}")
    boxes = LabelledBoxes(
        np.array(table.columns["id"]),
        np.array(kinds),
        table.numbers("time"),
        np.column_stack([table.stacked("x", "y", "z"), np.radians(table.numbers("heading"))]),
        table.stacked("length", "width", "height"),
    )
    _require_forward_motion(boxes, path)
    return boxes


def _require_forward_motion(boxes: LabelledBoxes, path: Path) -> None:
    """Headings in another unit or convention show as vehicles that drive sideways or backward, at speed."""
    travelled = 0.0
    forward = 0.0
    for rows in boxes.tracks():
        steps = np.diff(boxes.poses[rows, :2], axis=0) @ [1, 1j]
        if boxes.kinds[rows[0]] != "pedestrian" and abs(steps.sum()) > MANOEUVRING * np.ptp(boxes.times[rows]):
            travelled += np.abs(steps).sum()
            forward += (steps * np.exp(-1j * boxes.poses[rows[1:], 3])).real.sum()
    if forward < 0.9 * travelled:
        raise BadRecording(
            f"the vehicles in {path} do not drive forward. Headings are in degrees, anticlockwise from +x, "
            "unless the header says heading_rad"
        )
