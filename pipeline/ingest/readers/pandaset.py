"""PandaSet: ROOT/SEQUENCE/camera/NAME/ holds the images, with their own poses and times."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from codrive.pipeline.clips.footage import Images
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.ingest.readers.common import read_json
from codrive.pipeline.ingest.readers.pandaset_boxes import read_boxes
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording, chosen_views, from_quaternions
from codrive.pipeline.params.data import ClipSize, Source, Views

FOLDERS = {
    "left": "front_left_camera",
    "center": "front_camera",
    "right": "front_right_camera",
    "side_left": "left_camera",
    "side_right": "right_camera",
    "back": "back_camera",
}


class PandaSetLens(Struct):
    fx: float
    fy: float
    cx: float
    cy: float


class PandaSetPosition(Struct):
    x: float
    y: float
    z: float


class Heading(PandaSetPosition):
    w: float


class Pose(Struct):
    position: PandaSetPosition
    heading: Heading


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    found = [path for depth in range(3) for path in sorted(source.root.glob("*/" * depth + "camera/front_camera"))]
    if not found:
        raise UserError(f"{source.root} is not a PandaSet root: it has no SEQUENCE/camera/front_camera.")
    for cameras in (path.parent for path in found):
        sequence = cameras.parent
        files = [*visible_files(cameras), *visible_files(sequence / "annotations/cuboids")]
        yield RecordedScene(
            name=sequence.name,
            stamp=file_stamps([*files, sequence / "lidar/timestamps.json"], sequence),
            open=partial(_open, cameras, source.views),
            camera_height=1.81,
        )


def _open(cameras: Path, wanted: Views) -> Recording:
    present = [view for view, name in FOLDERS.items() if (cameras / name).exists()]
    rig = {view: _camera(cameras / FOLDERS[view]) for view in chosen_views(present, wanted)}
    return Recording([rig], read_boxes(cameras.parent), [view for view in present if view not in rig])


def _camera(folder: Path) -> RecordedCamera:
    if not (poses := read_json(folder / "poses.json", list[Pose])):
        raise BadRecording(f"{folder / 'poses.json'} is empty")
    return RecordedCamera(
        Images([folder / f"{index:02d}.jpg" for index in range(len(poses))]),
        np.array(read_json(folder / "timestamps.json", list[float])),
        # These are the camera's own poses already.
        from_quaternions(
            [np.roll(astuple(pose.heading), 1) for pose in poses], [astuple(pose.position) for pose in poses]
        ),
        pinhole(*astuple(read_json(folder / "intrinsics.json", PandaSetLens))),
    )
