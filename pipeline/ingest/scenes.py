"""What a reader says about a recording. Cutting it into clips is written once, elsewhere."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.findings import Printable
from codrive.pipeline.clips.footage import Footage
from codrive.pipeline.clips.format import VIEWS, view_order
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.clips.shards import Row
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.ingest.actors import LabelledBoxes
from codrive.pipeline.params.data import Split, Views


@dataclass(frozen=True)
class RecordedCamera:
    footage: Footage
    times: Float64[np.ndarray, " frame"]  # seconds, on a clock that the scene's cameras share
    world_from_camera: Float64[np.ndarray, "frame 4 4"] | None = None
    intrinsics: Float64[np.ndarray, "3 3"] | None = None  # as datasets give them: the first pixel's centre is at 0
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3 and so on
    is_off_centre: bool = False  # its principal point is known to be far from the middle of its frames

    def __post_init__(self) -> None:
        for name, values in (("times", self.times), ("poses", self.world_from_camera)):
            if values is not None and len(values) != len(self.footage):
                raise BadRecording(f"it has {len(self.footage)} frames but {len(values)} {name}")
        if not len(self.times):
            raise BadRecording("it has no frames")
        if self.world_from_camera is not None and not np.isfinite(self.world_from_camera[0]).all():
            raise BadRecording("its first pose is not finite")
        if not (np.isfinite(self.times).all() and (np.diff(self.times) >= 0).all()):
            raise BadRecording("its times do not increase")
        if (lens := self.intrinsics) is not None and not (
            lens.shape == (3, 3) and np.isfinite([*lens.flat, *self.distortion]).all() and (lens.diagonal() > 0).all()
        ):
            raise BadRecording("its intrinsics are not a camera's")


CamerasByView = Mapping[str, RecordedCamera]  # the one named center looks ahead
MOST_VIEWS = 8


def chosen_views(present: Collection[str], wanted: Views) -> list[str]:
    """Which of a vehicle's cameras are read."""
    if wanted == "front":
        return list(VIEWS) if set(VIEWS) <= set(present) else ["center"]
    if len(present) > MOST_VIEWS:
        raise BadRecording(f"it has {len(present)} cameras on a vehicle, and the limit is {MOST_VIEWS}")
    return sorted({*present, "center"})


def clockwise(rig: CamerasByView) -> tuple[str, ...]:
    """The views in the order of a clip's."""
    poses = {view: camera.world_from_camera[0] for view, camera in rig.items() if camera.world_from_camera is not None}
    if rig.keys() == set(VIEWS) or not poses:
        return tuple(view for view in VIEWS if view in rig)

    def yaw(view: str) -> float:
        right, _, forward = poses[view][:3, 2] @ poses["center"][:3, :3]
        return round(math.degrees(math.atan2(-right, forward)), -1)  # coarse, so that a stereo pair cannot swap

    views = ["center", *sorted(rig.keys() - {"center"})]
    return tuple(views[index] for index in view_order([yaw(view) for view in views]))


@dataclass(frozen=True)
class Recording:
    rigs: Sequence[CamerasByView]  # one for each vehicle
    boxes: LabelledBoxes | None = None
    unread_cameras: Sequence[str] = ()


@dataclass(frozen=True)
class StoredClips:
    """Rows of one shard of a set of clips."""

    folder: Path
    rows: Sequence[Row]


class RecordedScene(BaseModel, frozen=True):
    """One unit of work. It is cut again when any field but `open` changes."""

    name: Printable
    stamp: str  # changes when any of its files does
    open: Callable[[], Recording | StoredClips] = Field(exclude=True)  # runs on a worker
    split: Split | None = None  # the dataset's own
    group: Printable | None = None  # scenes that show the same drive or place share a split
    part: int = 0  # of a long video
    starts_within: float = math.inf  # seconds; later clips belong to the next part
    whole_span: tuple[float, float] | None = None  # seconds; of the video of which this is a part
    camera_height: float = 1.5  # metres, for drawing the path on the road
    details: dict[str, Any] = {}

    def id(self, source: str) -> str:
        """Safe as a file name and as a WebDataset key, and distinct for distinct scenes."""
        readable = re.sub(r"[^A-Za-z0-9]+", "_", Path(self.name).stem)[:40]
        return f"{source}-{readable}-{digest(source, self.name)[:10]}-{self.part:03d}"


def from_quaternions(wxyz: ArrayLike, translations: ArrayLike) -> Float64[np.ndarray, "*shape 4 4"]:
    quaternions = np.array(wxyz, float)
    if not (np.abs(np.linalg.norm(quaternions, axis=-1) - 1) < 0.02).all():
        raise BadRecording("one of its rotations is not a unit quaternion")
    return rigid(Rotation.from_quat(quaternions, scalar_first=True).as_matrix(), translations)


def from_matrices(matrices: Float64[np.ndarray, "pose three_or_four 4"]) -> Float64[np.ndarray, "pose 4 4"]:
    rotations = matrices[:, :3, :3]
    with np.errstate(all="ignore"):
        sound = (np.abs(rotations @ rotations.mT - np.eye(3)).max(axis=(1, 2)) < 0.02) & (np.linalg.det(rotations) > 0)
    if not sound.all():
        raise BadRecording(f"pose {sound.argmin() + 1} is not a rotation and a translation, written by rows")
    left, _, right = np.linalg.svd(rotations)  # rounded numbers are not quite a rotation
    return rigid(left @ right, matrices[:, :3, 3])
