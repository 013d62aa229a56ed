"""Waymo Open (Perception): v1's *.tfrecord, or v2's SPLIT/camera_image/*.parquet. A segment is read once, whole."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from codrive.pipeline.clips.footage import Images
from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.ingest.readers.common import LARGEST_TABLE, reading
from codrive.pipeline.ingest.readers.waymo_records import read_frames
from codrive.pipeline.ingest.scenes import Camera, CamerasByView, RecordedScene, from_matrices
from codrive.pipeline.params.data import ClipSize, Source, Split

# Some v2 files name the cameras instead of numbering them.
VIEWS = {2: "left", 1: "center", 3: "right", "FRONT_LEFT": "left", "FRONT": "center", "FRONT_RIGHT": "right"}
SPLITS: dict[str, Split] = {"training": "train", "validation": "val", "testing": "test"}
LENS = ("f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3")
Mounts = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # each view's LENS and vehicle_from_camera


class WaymoImage(NamedTuple):
    time: float
    world_from_vehicle: Sequence[float]
    jpeg: bytes


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    segments: dict[str, RecordedScene] = {}
    for path in visible_files(source.root) if source.root.is_dir() else [source.root]:
        if path.suffix == ".tfrecord":
            files = [path]
            opener = partial(_open_v1, path)
        elif path.suffix == ".parquet" and path.parent.name == "camera_image":
            files = [path, path.parents[1] / "camera_calibration" / path.name]
            opener = partial(_open_v2, *files)
        else:
            continue
        # A segment that is there in both versions is read once.
        name = path.stem.removeprefix("segment-").removesuffix("_with_camera_labels")
        splits = (SPLITS.get(folder.name.partition("_")[0]) for folder in path.parents)
        segments[name] = RecordedScene(
            name=name,
            stamp=file_stamps(files, path.parent),
            open=opener,
            split=next(filter(None, splits), None),
            camera_height=2.12,
        )
    if not segments:
        raise UserError(f"{source.root} holds no Waymo images: no *.tfrecord (v1), and no camera_image/*.parquet (v2).")
    yield from segments.values()


def _open_v1(path: Path) -> list[CamerasByView]:
    shots: dict[str, list[WaymoImage]] = defaultdict(list)
    mounts: Mounts = {}
    with reading(path, LARGEST_TABLE):
        for frame in read_frames(path):
            mounts = mounts or {
                VIEWS[mount.camera]: (list(mount.intrinsic), list(mount.extrinsic.values))
                for mount in frame.context.calibrations
                if mount.camera in VIEWS
            }
            for image in frame.images:
                if image.camera in VIEWS and (jpeg := image.jpeg):
                    shots[VIEWS[image.camera]].append(WaymoImage(image.time, list(image.pose.values), jpeg))
        return [_rig(shots, mounts)]


def _open_v2(images: Path, calibration: Path) -> list[CamerasByView]:
    shots: dict[str, list[WaymoImage]] = defaultdict(list)
    lens = [f"intrinsic.{name}" for name in LENS]
    mounts = {
        view: (values[:-1], values[-1])
        for view, values in _rows(calibration, "CameraCalibration", [*lens, "extrinsic.transform"])
    }
    for view, values in _rows(images, "CameraImage", ["pose_timestamp", "pose.transform", "image"]):
        shots[view].append(WaymoImage(*values))
    with reading(images, LARGEST_TABLE):
        return [_rig(shots, mounts)]


def _rows(path: Path, component: str, names: list[str]) -> Iterator[tuple[str, list[Any]]]:
    columns = ["key.camera_name", *(f"[{component}Component].{name}" for name in names)]
    with reading(path, LARGEST_TABLE), pq.ParquetFile(path, buffer_size=1 << 20) as file:
        if missing := set(columns) - set(file.schema_arrow.names):
            raise BadRecording(f"{path} has no column {min(missing)}")
        for batch in file.iter_batches(batch_size=25, columns=columns, use_threads=False):
            for row in batch.to_pylist():
                camera, *values = (row[column] for column in columns)
                if camera in VIEWS and None not in values:
                    yield VIEWS[camera], values


def _rig(shots: Mapping[str, list[WaymoImage]], mounts: Mounts) -> CamerasByView:
    if not shots:
        raise BadRecording("it has no camera images. The Motion dataset and lidar-only files have none")
    rig = {}
    for view in dict.fromkeys(VIEWS.values()):
        if view not in shots or view not in mounts or len(mounts[view][0]) != len(LENS):
            raise BadRecording(f"it lacks the images or the calibration of the {view} camera")
        times, poses, jpegs = zip(*sorted(shots[view]), strict=True)
        lens, vehicle_from_camera = mounts[view]
        # Waymo's cameras have x forward, like its vehicles.
        mount = np.reshape(vehicle_from_camera, (4, 4)) @ rigid(FORWARD_LEFT_UP_FROM_CAMERA)
        world_from_camera = from_matrices(np.reshape(poses, (len(times), 4, 4)) @ mount)
        rig[view] = Camera(Images(jpegs), np.array(times), world_from_camera, pinhole(*lens[:4]), tuple(lens[4:]))
    return rig
