"""One clip: a WebDataset sample with a video per camera, the cameras' geometry, and metadata."""

import io
import json
import string
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float, Float64, Int, UInt8
from pydantic import BaseModel, ConfigDict, StringConstraints

from codrive.models.sizes import front_view
from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.clips.video import RATE, decode_video, encode_video
from codrive.pipeline.core.errors import UserError, check_version
from codrive.pipeline.params.data import Split
from codrive.pipeline.params.simulation import CameraName

FORMAT_VERSION = 1
VIEWS = ("left", "center", "right")
USUAL_CAMERA_HEIGHT = 1.65
FORWARD_LEFT_UP_FROM_CAMERA = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
type VehicleName = Annotated[str, StringConstraints(pattern="^[a-z]+$")]


def view_order(yaws: Sequence[float]) -> list[int]:
    """The order in which to list cameras that look `yaws` degrees to the left, so that `front_view` holds."""
    turns = np.asarray(yaws, float)
    ahead = np.abs((turns + 180) % 360 - 180).argmin()
    clockwise = np.argsort((turns[ahead] - turns) % 360, kind="stable")
    return [int(index) for index in np.roll(clockwise, front_view(len(turns)))]


def vehicle_names(count: int) -> tuple[str, ...]:
    return tuple(string.ascii_lowercase[:count])


class Meta(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    source: str
    scene: str
    rate: int = RATE
    frames: int
    height: int
    width: int
    vehicles: tuple[VehicleName, ...]
    views: tuple[CameraName, ...]
    split: Split = "train"
    still: bool = False
    description: str | None = None
    details: dict[str, Any] = {}

    @property
    def cameras(self) -> list[str]:
        return [f"{vehicle}_{view}" for vehicle in self.vehicles for view in self.views]

    @property
    def front(self) -> int:
        """The index of the view that looks ahead."""
        return front_view(len(self.views))


@dataclass(frozen=True)
class Calibration:
    world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"]
    intrinsics: Float64[np.ndarray, "vehicle view 3 3"]  # in pixels, with the image's top left corner at (0, 0)

    @property
    def front(self) -> int:
        """The index of the view that looks ahead."""
        return front_view(self.intrinsics.shape[1])


@dataclass(frozen=True)
class Truth:
    """What only a simulator knows, at some of the frames."""

    frames: Int[np.ndarray, " time"]
    depth: Float[np.ndarray, "vehicle view time height width"]  # metres along the optical axis; inf for the sky
    # Of each actor's visible pixels; NaN if there are none. Only the built-in simulator gives them.
    boxes: Float[np.ndarray, "vehicle view time actor left_top_right_bottom"] | None = None


@dataclass(frozen=True)
class Clip:
    id: str
    meta: Meta
    videos: Mapping[str, bytes]
    calibration: Calibration | None
    truth: Truth | None = None
    actors: Actors | None = None  # None where nobody has labelled them
    vehicles: CameraVehicles | None = None  # None where only the cameras are known

    @classmethod
    def from_frames(
        cls,
        id: str,
        meta: Meta,
        frames: UInt8[np.ndarray, "vehicle view time height width 3"],
        crf: int,
        calibration: Calibration | None,
        truth: Truth | None = None,
        actors: Actors | None = None,
        vehicles: CameraVehicles | None = None,
    ) -> Self:
        videos = [encode_video(video, crf) for vehicle in frames for video in vehicle]
        return cls(id, meta, dict(zip(meta.cameras, videos, strict=True)), calibration, truth, actors, vehicles)

    def camera_vehicles(self, camera_height: float = USUAL_CAMERA_HEIGHT) -> CameraVehicles:
        """The stored ones, or else usual cars that stand `camera_height` below the cameras."""
        if self.calibration is None:
            raise UserError(f"{self.id} has no poses.")
        return self.vehicles or CameraVehicles.under(self.calibration.world_from_camera, self.meta.front, camera_height)

    def frames(self) -> UInt8[np.ndarray, "vehicle view time height width 3"]:
        videos = np.stack([decode_video(self.videos[camera]) for camera in self.meta.cameras])
        return videos.reshape(len(self.meta.vehicles), len(self.meta.views), *videos.shape[1:])

    def to_sample(self) -> dict[str, Any]:
        sample = {"__key__": self.id, "meta.json": self.meta.model_dump_json().encode()}
        sample |= {f"{camera}.mp4": video for camera, video in self.videos.items()}
        records = {
            "cameras.npz": self.calibration,
            "truth.npz": self.truth,
            "actors.npz": self.actors,
            "vehicles.npz": self.vehicles,
        }
        return sample | {member: _archived(record) for member, record in records.items() if record is not None}

    @classmethod
    def from_sample(cls, sample: Mapping[str, Any]) -> Self:
        try:
            return cls._parsed(sample)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{sample['__key__']} is not a clip: {error}") from error

    @classmethod
    def _parsed(cls, sample: Mapping[str, Any]) -> Self:
        stored = json.loads(sample["meta.json"])
        check_version(stored["format_version"], FORMAT_VERSION, f"clip {sample['__key__']}")
        meta = Meta.model_validate(stored)
        return cls(
            sample["__key__"],
            meta,
            {camera: sample[f"{camera}.mp4"] for camera in meta.cameras},
            _restored(Calibration, sample.get("cameras.npz")),
            _restored(Truth, sample.get("truth.npz")),
            _restored(Actors, sample.get("actors.npz")),
            _restored(CameraVehicles, sample.get("vehicles.npz")),
        )


def _archived(record: Calibration | Truth | Actors | CameraVehicles) -> bytes:
    arrays = {field.name: getattr(record, field.name) for field in fields(record)}
    archive = io.BytesIO()
    present = {name: array for name, array in arrays.items() if array is not None}
    if isinstance(record, Truth):
        # NumPy's own level takes longer than drawing the depth did, to save a few per cent.
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
            for name, array in present.items():
                with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    else:
        np.savez_compressed(archive, **present)
    return archive.getvalue()


def _restored[Record](kind: type[Record], archive: bytes | None) -> Record | None:
    return None if archive is None else kind(**np.load(io.BytesIO(archive)))
