"""The tables that nuScenes and OpenMars share. The two large ones are streamed, and only the wanted rows kept."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.footage import Images
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.files import file_stamps
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.ingest.actors import LabelledBoxes
from codrive.pipeline.ingest.readers.common import LARGEST_TABLE, read_json, reading
from codrive.pipeline.ingest.scenes import RecordedCamera, Recording, from_quaternions

CHUNK = 1 << 20  # bytes
LONGEST_LAG = 0.1  # seconds between an image and its pose; beyond it they are taken to be on different clocks
BETWEEN_ROWS = re.compile(rb"}\s*,\s*(?={)")
TableRow = TypeVar("TableRow")
Position = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


class SceneRow(Struct):
    token: str
    name: str
    description: str = ""
    vehicle_list: list[str] = []


class Sample(Struct, gc=False):
    token: str
    scene_token: str
    timestamp: float = math.nan


class Sensor(Struct):
    token: str
    channel: str


class Mount(Struct):
    token: str
    sensor_token: str
    translation: Position
    rotation: Quaternion
    camera_intrinsic: list[Position] = []


class SampleData(Struct, gc=False):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    filename: str
    timestamp: float  # microseconds; Lyft's have fractions


class EgoPose(Struct, gc=False):
    token: str
    rotation: Quaternion
    translation: Position
    timestamp: float = math.nan


@dataclass
class CameraChannel:
    """One camera's images in one scene, in the tables' order."""

    mount: Mount
    files: list[str] = field(default_factory=list)
    microseconds: "array[float]" = field(default_factory=lambda: array("d"))
    pose_rows: "array[int]" = field(default_factory=lambda: array("q"))
    ego_poses: np.ndarray = field(default_factory=lambda: np.empty((0, 8)))  # w, x, y, z, the position and the time

    def camera(self, root: Path) -> RecordedCamera:
        order = np.argsort(self.microseconds, kind="stable")
        mount = self.mount
        if np.isnan(self.ego_poses[:, :7]).any():
            raise BadRecording("ego_pose.json lacks the pose of one of its images")
        if outside := [name for name in self.files if name.startswith("/") or ".." in name.split("/")]:
            raise BadRecording(f"sample_data.json names a file outside the dataset: {outside[0]}")
        times = np.array(self.microseconds)[order] / 1e6
        poses = self.ego_poses[order]
        world_from_ego = _moved_to(times, from_quaternions(poses[:, :4], poses[:, 4:7]), poses[:, 7] / 1e6)
        return RecordedCamera(
            Images([root / self.files[index] for index in order]),
            times,
            world_from_ego @ from_quaternions(mount.rotation, mount.translation),
            np.array(mount.camera_intrinsic),
        )


def _moved_to(times: np.ndarray, poses: np.ndarray, pose_times: np.ndarray) -> np.ndarray:
    """The poses at their images' times. OpenMars has one for all of a vehicle's sensors, up to 28 ms off."""
    lags = times - pose_times
    if len(times) < 2 or not (lags.any() and (np.abs(lags) < LONGEST_LAG).all() and (np.diff(pose_times) > 0).all()):
        return poses
    # Each pose goes on toward its neighbour on the image's side, or at the ends away from the other.
    earlier = np.clip(np.arange(len(times)) - (lags < 0), 0, len(times) - 2)
    shares = (lags / np.diff(pose_times)[earlier])[:, None]
    rotations = Rotation.from_matrix(poses[:, :3, :3])
    turns = (rotations[earlier + 1] * rotations[earlier].inv()).as_rotvec()
    steps = np.diff(poses[:, :3, 3], axis=0)[earlier]
    return rigid((Rotation.from_rotvec(shares * turns) * rotations).as_matrix(), poses[:, :3, 3] + shares * steps)


Channels = Mapping[str, CameraChannel]


def channel_names(folder: Path) -> set[str]:
    return {sensor.channel for sensor in read_json(folder / "sensor.json", list[Sensor])}


def read_tables(folder: Path, wanted: Callable[[str], bool]) -> list[tuple[SceneRow, Channels]]:
    """Each scene with its wanted channels, sweeps included."""
    names = {sensor.token: sensor.channel for sensor in read_json(folder / "sensor.json", list[Sensor])}
    mounts = {
        mount.token: mount
        for mount in read_json(folder / "calibrated_sensor.json", list[Mount])
        if wanted(names.get(mount.sensor_token, ""))
    }
    scene_of = {sample.token: sample.scene_token for sample in read_json(folder / "sample.json", list[Sample])}
    channels: dict[str, dict[str, CameraChannel]] = defaultdict(dict)
    pose_rows: dict[str, int] = {}
    for shots in table_chunks(folder / "sample_data.json", list[SampleData]):
        for shot in [shot for shot in shots if shot.calibrated_sensor_token in mounts]:
            mount = mounts[shot.calibrated_sensor_token]
            scene = channels[scene_of.get(shot.sample_token, "")]
            if (channel := scene.get(name := names[mount.sensor_token])) is None:
                channel = scene[name] = CameraChannel(mount)
            channel.files.append(shot.filename)
            channel.microseconds.append(shot.timestamp)
            channel.pose_rows.append(pose_rows.setdefault(shot.ego_pose_token, len(pose_rows)))
    poses = np.full((len(pose_rows), 8), np.nan)
    for rows in table_chunks(folder / "ego_pose.json", list[EgoPose]):
        if used := [row for row in rows if row.token in pose_rows]:
            poses[[pose_rows[row.token] for row in used]] = [
                (*row.rotation, *row.translation, row.timestamp) for row in used
            ]
    for scene in channels.values():
        for channel in scene.values():
            channel.ego_poses = poses[channel.pose_rows]
    return [(row, channels[row.token]) for row in read_json(folder / "scene.json", list[SceneRow])]


def table_chunks[TableRow](path: Path, kind: type[list[TableRow]]) -> Iterator[list[TableRow]]:
    decoder = msgspec.json.Decoder(kind, strict=False)
    with reading(path, LARGEST_TABLE), path.open("rb") as file:
        text = file.read(CHUNK)
        while more := file.read(CHUNK):
            if not (cut := BETWEEN_ROWS.search(more)):
                if len(more) == CHUNK:
                    raise ValueError("it is not a list of rows")
                text += more
                break
            yield decoder.decode(b"".join([text, more[: cut.start()], b"}]"]))
            text = b"[" + more[cut.end() :]
        yield decoder.decode(text)


def stamp(root: Path, channels: Channels) -> str:
    rows = [
        (msgspec.structs.astuple(channel.mount), channel.microseconds.tolist(), channel.ego_poses.tobytes().hex())
        for channel in channels.values()
    ]
    return digest(rows, file_stamps((root / name for channel in channels.values() for name in channel.files), root))


def open_recording(
    root: Path,
    channels: Channels,
    vehicles: Sequence[Mapping[str, str]],
    unread: Sequence[str],
    boxes: LabelledBoxes | None = None,
) -> Recording:
    """`vehicles` name each view's channel."""
    if missing := [name for views in vehicles for name in views.values() if name not in channels]:
        raise BadRecording(f"the tables list no image for {missing[0]}")
    rigs = [{view: channels[name].camera(root) for view, name in views.items()} for views in vehicles]
    return Recording(rigs, boxes, unread)
