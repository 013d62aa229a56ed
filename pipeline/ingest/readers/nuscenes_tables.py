"""The tables that nuScenes and OpenMars share. The two large ones are streamed, and only the wanted rows kept."""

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

from codrive.pipeline.clips.footage import Images
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.files import file_stamps
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.ingest.readers.common import LARGEST_TABLE, read_json, reading
from codrive.pipeline.ingest.scenes import Camera, CamerasByView, from_quaternions

CHUNK = 1 << 20  # bytes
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
    timestamp: int


class EgoPose(Struct, gc=False):
    token: str
    rotation: Quaternion
    translation: Position


@dataclass
class CameraChannel:
    """One camera's images in one scene, in the tables' order."""

    mount: Mount
    files: list[str] = field(default_factory=list)
    microseconds: "array[int]" = field(default_factory=lambda: array("q"))
    pose_rows: "array[int]" = field(default_factory=lambda: array("q"))
    ego_poses: np.ndarray = field(default_factory=lambda: np.empty((0, 7)))  # w, x, y, z and the position

    def camera(self, root: Path) -> Camera:
        order = np.argsort(self.microseconds, kind="stable")
        mount = self.mount
        if np.isnan(self.ego_poses).any():
            raise BadRecording("ego_pose.json lacks the pose of one of its images")
        if outside := [name for name in self.files if name.startswith("/") or ".." in name.split("/")]:
            raise BadRecording(f"sample_data.json names a file outside the dataset: {outside[0]}")
        world_from_ego = from_quaternions(self.ego_poses[order, :4], self.ego_poses[order, 4:])
        return Camera(
            Images([root / self.files[index] for index in order]),
            np.array(self.microseconds)[order] / 1e6,
            world_from_ego @ from_quaternions(mount.rotation, mount.translation),
            np.array(mount.camera_intrinsic),
        )


Channels = Mapping[str, CameraChannel]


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
    for shots in _chunks(folder / "sample_data.json", list[SampleData]):
        for shot in [shot for shot in shots if shot.calibrated_sensor_token in mounts]:
            mount = mounts[shot.calibrated_sensor_token]
            scene = channels[scene_of.get(shot.sample_token, "")]
            if (channel := scene.get(name := names[mount.sensor_token])) is None:
                channel = scene[name] = CameraChannel(mount)
            channel.files.append(shot.filename)
            channel.microseconds.append(shot.timestamp)
            channel.pose_rows.append(pose_rows.setdefault(shot.ego_pose_token, len(pose_rows)))
    poses = np.full((len(pose_rows), 7), np.nan)
    for rows in _chunks(folder / "ego_pose.json", list[EgoPose]):
        if used := [row for row in rows if row.token in pose_rows]:
            poses[[pose_rows[row.token] for row in used]] = [row.rotation + row.translation for row in used]
    for scene in channels.values():
        for channel in scene.values():
            channel.ego_poses = poses[channel.pose_rows]
    return [(row, channels[row.token]) for row in read_json(folder / "scene.json", list[SceneRow])]


def _chunks[TableRow](path: Path, kind: type[list[TableRow]]) -> Iterator[list[TableRow]]:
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


def open_rigs(root: Path, channels: Channels, vehicles: Sequence[Mapping[str, str]]) -> list[CamerasByView]:
    """`vehicles` name each view's channel."""
    if missing := [name for views in vehicles for name in views.values() if name not in channels]:
        raise BadRecording(f"the tables list no image for {missing[0]}")
    return [{view: channels[name].camera(root) for view, name in views.items()} for views in vehicles]
