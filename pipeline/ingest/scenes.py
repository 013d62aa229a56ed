"""What a reader says about a recording. Cutting it into clips is written once, elsewhere."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.footage import Footage
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.data import Split


@dataclass(frozen=True)
class Camera:
    footage: Footage
    times: Float64[np.ndarray, " frame"]  # seconds, on a clock that the scene's cameras share
    world_from_camera: Float64[np.ndarray, "frame 4 4"] | None = None
    intrinsics: Float64[np.ndarray, "3 3"] | None = None  # as datasets give them: the first pixel's centre is at 0
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3

    def __post_init__(self) -> None:
        for name, values in (("times", self.times), ("poses", self.world_from_camera)):
            if values is not None and len(values) != len(self.footage):
                raise BadRecording(f"it has {len(self.footage)} frames but {len(values)} {name}")
        if not len(self.times):
            raise BadRecording("it has no frames")
        if not (np.isfinite(self.times).all() and (np.diff(self.times) >= 0).all()):
            raise BadRecording("its times do not increase")
        if (lens := self.intrinsics) is not None and not (
            lens.shape == (3, 3) and np.isfinite([*lens.flat, *self.distortion]).all() and (lens.diagonal() > 0).all()
        ):
            raise BadRecording("its intrinsics are not a camera's")


CamerasByView = Mapping[str, Camera]  # by view: left, center and right, or center alone


class RecordedScene(BaseModel, frozen=True):
    """One unit of work. It is cut again when any field but `open` changes."""

    name: str
    stamp: str  # changes when any of its files does
    open: Callable[[], Sequence[CamerasByView]] = Field(
        exclude=True
    )  # runs on a worker, and gives a rig for each vehicle
    split: Split | None = None  # the dataset's own
    group: str | None = None  # scenes that show the same drive or place share a split
    part: int = 0  # of a long video
    starts_within: float = math.inf  # seconds; later clips belong to the next part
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
