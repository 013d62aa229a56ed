"""Where a scene's first frames come from: image files, a clip, or the built-in simulator."""

from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.footage import read_image
from codrive.pipeline.clips.format import vehicle_names, view_order
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.simulation import is_map_file
from codrive.pipeline.scenes.place import Place
from codrive.pipeline.scenes.spec import RIGS, FromClip, FromTown, SceneCamera, SceneFile, SceneRig
from codrive.pipeline.simulate.metadata import PLACES
from codrive.pipeline.simulate.rig import focal_length, mount
from codrive.pipeline.simulate.scenario import WEATHERS

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Opening:
    """A scene before its paths are applied."""

    names: tuple[str, ...]
    views: tuple[str, ...]
    vehicles: CameraVehicles
    intrinsics: Float[np.ndarray, "vehicle view 3 3"]
    images: UInt8[np.ndarray, "vehicle view height width 3"] | None  # None if `place` is to draw them
    prompt: str = ""
    place: Place | None = None
    recorded_cameras: Float[np.ndarray, "time vehicle view 4 4"] | None = None
    recorded_actors: Actors | None = None


def opening_of(spec: SceneFile, folder: Path, size: Size) -> Opening:
    if spec.clip:
        return _from_clip(spec, spec.clip, folder, size)
    names = vehicle_names(len(spec.vehicles))
    if not names or set(names) != spec.vehicles.keys():
        raise UserError("give a `clip`, or `vehicles` named a, b, c and so on.")
    rigs = {name: spec.vehicles[name].rig or spec.rig or RIGS["codrive"] for name in names}
    return _from_town(spec, spec.town, rigs, folder, size) if spec.town else _from_images(spec, rigs, folder, size)


def _from_clip(spec: SceneFile, source: FromClip, folder: Path, size: Size) -> Opening:
    clips = folder / source.folder.expanduser()
    rows = read_manifest(clips).to_pylist()
    if not (found := [row for row in rows if row["id"] == source.id]):
        raise UserError(f"{clips} has no clip '{source.id}'. Its first are {', '.join(row['id'] for row in rows[:3])}.")
    clip = read_clip(clips, found[0])
    if clip.calibration is None or clip.meta.frames < 2:
        raise UserError(f"{clip.id} has no poses over time.")
    filming = set(source.cameras_of or clip.meta.vehicles)
    if unknown := (spec.vehicles.keys() - filming) | (filming - set(clip.meta.vehicles)):
        raise UserError(f"{clip.id} has no vehicle {min(unknown)} among those whose cameras are used.")
    if spec.rig or any(vehicle.images or vehicle.start or vehicle.rig for vehicle in spec.vehicles.values()):
        raise UserError("a clip brings its own rig, images and starts; give only paths and speeds.")

    chosen = [index for index, name in enumerate(clip.meta.vehicles) if name in filming]
    vehicles = clip.camera_vehicles()
    cameras = clip.calibration.world_from_camera
    left_out = np.setdiff1d(np.arange(len(clip.meta.vehicles)), chosen)
    actors = vehicles.as_actors(cameras).only(left_out).beside(clip.actors)
    pictures = [
        [av.VideoFrame.from_ndarray(image, format="rgb24") for image in rig] for rig in clip.frames()[chosen, :, 0]
    ]
    images, intrinsics = _cropped(pictures, clip.calibration.intrinsics[chosen], size)
    description = clip.meta.description or ""
    return Opening(
        names=tuple(clip.meta.vehicles[index] for index in chosen),
        views=clip.meta.views,
        vehicles=vehicles.only(chosen),
        intrinsics=intrinsics,
        images=images,
        prompt=without_motion(description) if spec.vehicles else description,
        place=Place.of_clip(clip.meta),
        recorded_cameras=cameras[:, chosen],
        recorded_actors=actors if source.actors and len(actors) else None,
    )


def _from_town(spec: SceneFile, town: FromTown, rigs: dict[str, SceneRig], folder: Path, size: Size) -> Opening:
    if any(vehicle.images for vehicle in spec.vehicles.values()):
        raise UserError("in a `town` the simulator draws the first frames; leave `images` out.")
    views, cameras = _chosen_cameras(rigs, {name: set(rig.named_cameras()) for name, rig in rigs.items()})
    name = str((folder / Path(town.name).expanduser()).absolute()) if is_map_file(town.name) else town.name
    return Opening(
        names=tuple(rigs),
        views=views,
        vehicles=_carrying(cameras),
        intrinsics=np.array([[_lens(camera, size) for camera in rig] for rig in cameras]),
        images=None,
        prompt=f"{WEATHERS[town.weather].capitalize()}, {PLACES[town.style]}",
        place=Place.on_street(name, town.style, town.weather, town.varied, town.street),
    )


def _from_images(spec: SceneFile, rigs: dict[str, SceneRig], folder: Path, size: Size) -> Opening:
    files = {name: spec.vehicles[name].images or {} for name in rigs}
    if not all(files.values()):
        raise UserError("every vehicle needs `images`, unless the scene has a `clip` or a `town`.")
    views, cameras = _chosen_cameras(rigs, {name: set(images) for name, images in files.items()})
    pictures = [
        [_picture(folder / files[name][view].expanduser(), rig) for view in views] for name, rig in rigs.items()
    ]
    lenses = [
        [_lens(camera, (picture.width, picture.height)) for camera, picture in zip(*pair, strict=True)]
        for pair in zip(cameras, pictures, strict=True)
    ]
    images, intrinsics = _cropped(pictures, np.array(lenses), size)
    return Opening(tuple(rigs), views, _carrying(cameras), intrinsics, images)


def _chosen_cameras(
    rigs: dict[str, SceneRig], wanted: dict[str, set[str]]
) -> tuple[tuple[str, ...], list[list[SceneCamera]]]:
    """The views' names in a clip's order, and each vehicle's cameras for them."""
    cameras = {name: rig.named_cameras() for name, rig in rigs.items()}
    for name, views in wanted.items():
        if unknown := views - cameras[name].keys():
            raise UserError(
                f"vehicle {name} has an image for '{min(unknown)}', but its rig has {', '.join(cameras[name])}."
            )
        if views != wanted["a"]:
            raise UserError(
                f"every vehicle needs the same cameras, but a and {name} differ in {min(views ^ wanted['a'])}."
            )
    listed = [view for view in cameras["a"] if view in wanted["a"]]
    ordered = tuple(listed[index] for index in view_order([cameras["a"][view].yaw for view in listed]))
    return ordered, [[rig[view] for view in ordered] for rig in cameras.values()]


def _carrying(cameras: list[list[SceneCamera]]) -> CameraVehicles:
    return CameraVehicles.nominal(np.array([[mount(camera) for camera in rig] for rig in cameras]))


def _picture(file: Path, rig: SceneRig) -> av.VideoFrame:
    picture = read_image(file)
    if rig.aspect and abs(picture.width / picture.height / rig.aspect - 1) > 0.02:
        raise UserError(
            f"{file.name} is {picture.width}x{picture.height}, "
            f"but this rig's images are {rig.aspect:.2f} times as wide as high.\n"
            "Give uncropped images, or describe the `rig` that took them."
        )
    return picture


def _lens(camera: SceneCamera, size: Size) -> Float[np.ndarray, "3 3"]:
    focal = focal_length(camera.field_of_view, size[0])
    x, y = np.multiply(camera.principal_point, size)
    return pinhole(focal, focal, x, y)


def _cropped(
    pictures: list[list[av.VideoFrame]], lenses: Float[np.ndarray, "vehicle view 3 3"], size: Size
) -> tuple[UInt8[np.ndarray, "vehicle view height width 3"], Float[np.ndarray, "vehicle view 3 3"]]:
    images = np.empty((*lenses.shape[:2], size[1], size[0], 3), np.uint8)
    intrinsics = np.empty(lenses.shape)
    for vehicle, view in np.ndindex(lenses.shape[:2]):
        crop = Crop(pictures[vehicle][view], size, lenses[vehicle, view])
        images[vehicle, view] = crop(pictures[vehicle][view])
        intrinsics[vehicle, view] = crop.intrinsics
    return images, intrinsics
