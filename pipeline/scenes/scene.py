"""A scene file, turned into what the pipeline takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np
from jaxtyping import UInt8

from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.footage import read_image
from codrive.pipeline.clips.format import VIEWS, Calibration, vehicle_names
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.params.files import checked, read_yaml
from codrive.pipeline.params.simulation import Rig
from codrive.pipeline.scenes import paths
from codrive.pipeline.scenes.spec import RIGS, FromClip, SceneFile, SceneRig, Vehicle
from codrive.pipeline.simulate import rig as mounting

if TYPE_CHECKING:
    from codrive.models.cameras import Cameras

SPEED = 7.0  # m/s, where neither the file nor a clip gives one


@dataclass(frozen=True)
class Scene:
    first_frames: UInt8[np.ndarray, "vehicle view height width 3"]
    calibration: Calibration
    prompt: str

    @property
    def cameras(self) -> "Cameras":
        from codrive.models.cameras import Cameras

        height, width = self.first_frames.shape[2:4]
        return Cameras.from_pixels(self.calibration.world_from_camera, self.calibration.intrinsics, height, width)


@dataclass(frozen=True)
class Rigged:
    """One vehicle before its path is applied."""

    images: list[np.ndarray]
    intrinsics: list[np.ndarray]
    vehicle_from_camera: np.ndarray
    recorded: paths.Poses | None = None
    recorded_cameras: np.ndarray | None = None


def load_scene(file: Path | str, height: int, width: int) -> Scene:
    """Files that the scene names are relative to it. Images are cut to the model's `height` and `width`."""
    file = Path(file)
    spec = checked(SceneFile, read_yaml(file), file)
    with _about(file):
        if spec.clip:
            rigs, prompt = _from_clip(spec, spec.clip, file.parent, (width, height))
        else:
            rigs = _from_images(spec, file.parent, (width, height))
            prompt = ""
        routes = {name: rig.recorded for name, rig in rigs.items() if rig.recorded is not None}
        frames = spec.frames or max(map(len, routes.values()), default=0)
        for name, vehicle in spec.vehicles.items():
            with _about(f"vehicle {name}"):
                routes[name] = _route(vehicle, rigs[name].recorded, file.parent)
                paths.check_drivable(routes[name])
        frames = frames or max(map(len, routes.values()))
        routes = {name: paths.lasting(routes[name], frames) for name in rigs}
        paths.check_apart(routes, set(spec.vehicles))

    poses = np.stack([_level(routes[name])[:, None] @ rig.vehicle_from_camera for name, rig in rigs.items()], axis=1)
    for index, (name, rig) in enumerate(rigs.items()):
        if name not in spec.vehicles and rig.recorded_cameras is not None:  # with their pitch and roll
            poses[: len(rig.recorded_cameras), index] = rig.recorded_cameras[:frames]
    calibration = Calibration(poses, np.array([rig.intrinsics for rig in rigs.values()]))
    return Scene(
        np.array([rig.images for rig in rigs.values()]), calibration, prompt if spec.prompt is None else spec.prompt
    )


def vehicle_poses(world_from_camera: np.ndarray) -> paths.Poses:
    """Below the middle of a rig's cameras, at their height, and heading where the middle one looks."""
    axis = world_from_camera[:, world_from_camera.shape[1] // 2, :3, 2]
    return np.column_stack([world_from_camera[:, :, :3, 3].mean(axis=1), np.unwrap(np.arctan2(axis[:, 1], axis[:, 0]))])


@contextmanager
def _about(subject: object) -> Iterator[None]:
    try:
        yield
    except (UserError, BadRecording) as error:
        raise UserError(f"{subject}: {error}") from error


def _level(poses: paths.Poses) -> np.ndarray:
    return mounting.transform(poses[:, 3], np.zeros(1), poses[:, :3])


def _route(vehicle: Vehicle, recorded: paths.Poses | None, folder: Path) -> paths.Poses:
    start = None
    speed = vehicle.speed or SPEED
    if recorded is not None:
        start = recorded[0]
        speed = vehicle.speed or max(1, float(np.linalg.norm(recorded[1, :2] - recorded[0, :2])) * RATE)
    elif vehicle.start:
        start = np.array([*vehicle.start[:2], 0, np.radians(vehicle.start[2])])
    if not isinstance(vehicle.path, str):
        return paths.from_waypoints(np.array(vehicle.path), start, speed)
    if not vehicle.path.lower().endswith((".csv", ".txt")):
        return paths.from_manoeuvres(vehicle.path, np.zeros(4) if start is None else start, speed)
    poses = paths.from_file(folder / Path(vehicle.path).expanduser())
    if vehicle.speed:
        raise UserError("a pose file sets the speed itself; leave `speed` out.")
    if start is not None:
        if np.linalg.norm(poses[0, :2] - start[:2]) > 0.5:
            raise UserError(f"{vehicle.path} must begin where the vehicle starts, at ({start[0]:.1f}, {start[1]:.1f}).")
        poses[:, 2] = start[2]
    return poses


def _from_clip(spec: SceneFile, source: FromClip, folder: Path, size: tuple[int, int]) -> tuple[dict[str, Rigged], str]:
    clips = folder / source.folder.expanduser()
    rows = read_manifest(clips).to_pylist()
    if not (found := [row for row in rows if row["id"] == source.id]):
        raise UserError(f"{clips} has no clip '{source.id}'. Its first are {', '.join(row['id'] for row in rows[:3])}.")
    clip = read_clip(clips, found[0])
    if clip.calibration is None or clip.meta.frames < 2:
        raise UserError(f"{clip.id} has no poses over time.")
    if unknown := spec.vehicles.keys() - set(clip.meta.vehicles):
        raise UserError(f"{clip.id} has no vehicle {min(unknown)}.")
    if spec.rig or any(vehicle.images or vehicle.start for vehicle in spec.vehicles.values()):
        raise UserError("a clip brings its own rig, images and starts; give only paths and speeds.")
    rigs = {}
    first = clip.frames()[:, :, 0]
    for index, name in enumerate(clip.meta.vehicles):
        cameras = clip.calibration.world_from_camera[:, index]
        pictures = [av.VideoFrame.from_ndarray(image, format="rgb24") for image in first[index]]
        poses = vehicle_poses(cameras)
        images, intrinsics = _cropped(pictures, list(clip.calibration.intrinsics[index]), size)
        rigs[name] = Rigged(images, intrinsics, np.linalg.inv(_level(poses)[0]) @ cameras[0], poses, cameras)
    description = clip.meta.description or ""
    return rigs, without_motion(description) if spec.vehicles else description


def _from_images(spec: SceneFile, folder: Path, size: tuple[int, int]) -> dict[str, Rigged]:
    names = vehicle_names(len(spec.vehicles))
    if not names or set(names) != spec.vehicles.keys():
        raise UserError("give a `clip`, or `vehicles` named a, b, c and so on.")
    rig = spec.rig if isinstance(spec.rig, SceneRig) else RIGS[spec.rig or "codrive"]
    mounts = mounting.vehicle_from_camera(Rig(**rig.model_dump(exclude={"principal_point", "aspect"})))
    given = [spec.vehicles[name].images or {} for name in names]
    if any(images.keys() != given[0].keys() for images in given) or set(given[0]) not in ({"center"}, set(VIEWS)):
        raise UserError("every vehicle needs `images` for left, center and right, or every one for center alone.")
    rigs = {}
    for name, images in zip(names, given, strict=True):
        files = [folder / file.expanduser() for view in VIEWS for key, file in images.items() if key == view]
        pictures = [read_image(file) for file in files]
        lenses = []
        for file, picture in zip(files, pictures, strict=True):
            if rig.aspect and abs(picture.width / picture.height / rig.aspect - 1) > 0.02:
                raise UserError(
                    f"{file.name} is {picture.width}x{picture.height}, "
                    f"but this rig's images are {rig.aspect:.2f} times as wide as high.\n"
                    "Give uncropped images, or describe the `rig` that took them."
                )
            focal = picture.width / 2 / np.tan(np.radians(rig.field_of_view) / 2)
            x, y = np.multiply(rig.principal_point, (picture.width, picture.height))
            lenses.append(pinhole(focal, focal, x, y))
        rigs[name] = Rigged(*_cropped(pictures, lenses, size), mounts if len(files) == 3 else mounts[1:2])
    return rigs


def _cropped(
    pictures: list[av.VideoFrame], lenses: list[np.ndarray], size: tuple[int, int]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    crops = [Crop(picture, size, lens) for picture, lens in zip(pictures, lenses, strict=True)]
    return [crop(picture) for crop, picture in zip(crops, pictures, strict=True)], [crop.intrinsics for crop in crops]
