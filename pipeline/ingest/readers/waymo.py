"""Waymo Open (Perception): v1's *.tfrecord, or v2's SPLIT/camera_image/*.parquet. A segment is read once, whole."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from codrive.pipeline.clips.footage import Images
from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, VIEWS
from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.progress import say
from codrive.pipeline.ingest.readers.common import LARGEST_TABLE, reading
from codrive.pipeline.ingest.readers.waymo_boxes import WaymoLabel, world_boxes
from codrive.pipeline.ingest.readers.waymo_records import read_frames
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording, chosen_views, from_matrices
from codrive.pipeline.params.data import ClipSize, Source, Split, Views

NAMED_CAMERAS = {
    **{"FRONT": "center", "FRONT_LEFT": "left", "FRONT_RIGHT": "right"},
    **{"SIDE_LEFT": "side_left", "SIDE_RIGHT": "side_right"},
    **{"REAR_LEFT": "back_left", "REAR": "back", "REAR_RIGHT": "back_right"},
}
# Files number the cameras in that order. Some v2 files name them instead.
CAMERAS: dict[int | str, str] = dict([*enumerate(NAMED_CAMERAS.values(), 1), *NAMED_CAMERAS.items()])
SPLITS: dict[str, Split] = {"training": "train", "validation": "val", "testing": "test"}
SHORT_SPLITS: dict[str, Split] = {"train": "train", "val": "val", "test": "test"}
SEGMENT = re.compile(r"\d+(_\d+){4}")
COMPONENTS = ("camera_image", "camera_calibration", "lidar_box", "vehicle_pose")
CAMERA_KEY = "key.camera_name"
TIME_KEY = "key.frame_timestamp_micros"
BOX = ("x", "y", "z", "length", "width", "height", "heading")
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
            opener = partial(_open_v1, path, source.views)
        elif path.suffix == ".parquet" and path.parent.name == "camera_image":
            files = [path.parents[1] / component / path.name for component in COMPONENTS]
            opener = partial(_open_v2, files, source.views)
        else:
            continue
        # A segment that is there in both versions, or was downloaded twice, is read once.
        name = found[0] if (found := SEGMENT.search(path.stem)) else path.stem.removeprefix("segment-")
        segments[name] = RecordedScene(
            name=name,
            stamp=file_stamps(files, path.parent),
            open=opener,
            split=_split(path, source.root) or (segments[name].split if name in segments else None),
            camera_height=2.12,
        )
    if not segments:
        raise UserError(f"{source.root} holds no Waymo images: no *.tfrecord (v1), and no camera_image/*.parquet (v2).")
    if (unplaced := sum(scene.split is None for scene in segments.values())) and not source.use_as:
        say(
            f"{unplaced} Waymo segment(s) have no training, validation or testing in their paths, so Waymo's own "
            "validation segments may be trained on. Sort them into such folders, or set the source's use_as."
        )
    yield from segments.values()


def _split(path: Path, root: Path) -> Split | None:
    """From the nearest name that gives one. A browser puts the bucket's folders into the file's name."""
    for place in (path, *path.parents):
        words = re.findall("[a-z]+", place.name.lower())
        if place.is_relative_to(root):
            found = [SPLITS.get(word) or SHORT_SPLITS.get(word) for word in words]
        else:  # the user's own folders, whose names may mean anything
            found = [SPLITS.get(place.name.partition("_")[0])]
        if split := next(filter(None, reversed(found)), None):
            return split
    return None


def _open_v1(path: Path, wanted: Views) -> Recording:
    shots: dict[str, list[WaymoImage]] = defaultdict(list)
    mounts: Mounts = {}
    labels = []
    with reading(path, LARGEST_TABLE):
        for frame in read_frames(path):
            mounts = mounts or {
                CAMERAS[mount.camera]: (list(mount.intrinsic), list(mount.extrinsic.values))
                for mount in frame.context.calibrations
                if mount.camera in CAMERAS
            }
            views = chosen_views(mounts, wanted)
            for image in frame.images:
                if CAMERAS.get(image.camera) in views and (jpeg := image.jpeg):
                    shots[CAMERAS[image.camera]].append(WaymoImage(image.time, list(image.pose.values), jpeg))
            pose = list(frame.pose.values)
            for label in frame.labels:
                box = [getattr(label.box, name) for name in BOX]
                labels.append(WaymoLabel(label.id, label.kind, frame.microseconds, pose, box))
        return _recording(shots, mounts, labels, wanted)


def _open_v2(files: Sequence[Path], wanted: Views) -> Recording:
    images, calibration, boxes, poses = files
    shots: dict[str, list[WaymoImage]] = defaultdict(list)
    lens = [f"intrinsic.{name}" for name in LENS]
    mounts = {
        CAMERAS[camera]: (values[:-1], values[-1])
        for camera, *values in _rows(calibration, "CameraCalibration", [CAMERA_KEY, *lens, "extrinsic.transform"])
        if camera in CAMERAS
    }
    views = chosen_views(mounts, wanted)
    for camera, *values in _rows(images, "CameraImage", [CAMERA_KEY, "pose_timestamp", "pose.transform", "image"]):
        if CAMERAS.get(camera) in views:
            shots[CAMERAS[camera]].append(WaymoImage(*values))
    with reading(images, LARGEST_TABLE):
        return _recording(shots, mounts, _labels_v2(boxes, poses) if boxes.exists() else [], wanted)


def _labels_v2(boxes: Path, poses: Path) -> list[WaymoLabel]:
    pose_at = dict(_rows(poses, "VehiclePose", [TIME_KEY, "world_from_vehicle.transform"]))
    columns = [*(f"box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"), "box.heading"]
    return [
        WaymoLabel(id, kind, time, pose_at[time], box)
        for id, kind, time, *box in _rows(boxes, "LiDARBox", ["key.laser_object_id", "type", TIME_KEY, *columns])
        if time in pose_at
    ]


def _rows(path: Path, component: str, names: list[str]) -> Iterator[list[Any]]:
    columns = [name if name.startswith("key.") else f"[{component}Component].{name}" for name in names]
    with reading(path, LARGEST_TABLE), pq.ParquetFile(path, buffer_size=1 << 20) as file:
        if missing := set(columns) - set(file.schema_arrow.names):
            raise BadRecording(f"{path} has no column {min(missing)}")
        for batch in file.iter_batches(batch_size=25, columns=columns, use_threads=False):
            rows = ([row[column] for column in columns] for row in batch.to_pylist())
            yield from (values for values in rows if None not in values)


def _recording(
    shots: Mapping[str, list[WaymoImage]], mounts: Mounts, labels: Sequence[WaymoLabel], wanted: Views
) -> Recording:
    if not shots:
        raise BadRecording("it has no camera images. The Motion dataset and lidar-only files have none")
    rig = {}
    for view in chosen_views({*mounts, *VIEWS}, wanted):
        if view not in shots or view not in mounts or len(mounts[view][0]) != len(LENS):
            raise BadRecording(f"it lacks the images or the calibration of the {view} camera")
        times, poses, jpegs = zip(*sorted(shots[view]), strict=True)
        lens, vehicle_from_camera = mounts[view]
        # Waymo's cameras have x forward, like its vehicles.
        mount = np.reshape(vehicle_from_camera, (4, 4)) @ rigid(FORWARD_LEFT_UP_FROM_CAMERA)
        rig[view] = RecordedCamera(
            Images(jpegs),
            np.array(times),
            from_matrices(np.reshape(poses, (len(times), 4, 4)) @ mount),
            pinhole(*lens[:4]),
            tuple(lens[4:]),
            is_off_centre=view not in VIEWS,  # the top third of their sensors is cut off
        )
    return Recording([rig], world_boxes(labels), [view for view in mounts if view not in rig])
