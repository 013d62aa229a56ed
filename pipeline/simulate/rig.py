"""A rig's cameras on a vehicle whose axes are x forward, y left, z up."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, view_order
from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.params.simulation import Camera, Rig

STANDING = 1e-6  # metres between frames


def transform(
    yaw: np.ndarray | float, pitch: np.ndarray | float, position: Float[np.ndarray, "*shape 3"]
) -> Float[np.ndarray, "*shape 4 4"]:
    """Yaw is to the left and pitch is upward, in radians."""
    angles = np.stack(np.broadcast_arrays(yaw, -pitch), axis=-1).reshape(-1, 2)
    return rigid(Rotation.from_euler("ZY", angles).as_matrix().reshape(*position.shape[:-1], 3, 3), position)


def world_from_vehicle(poses: Float[np.ndarray, "time vehicle xyz_yaw"]) -> Float[np.ndarray, "time vehicle 4 4"]:
    """Pitched to the slope that each vehicle drives on. One that stands keeps its nearest moving frame's pitch."""
    motion = np.gradient(poses[..., :3], axis=0)
    run = np.linalg.norm(motion[..., :2], axis=-1)
    slope = np.arctan2(motion[..., 2], run)
    frames = np.arange(len(poses))
    for vehicle, moving in enumerate((run > STANDING).T):
        if moving.any() and not moving.all():
            slope[:, vehicle] = np.interp(frames, frames[moving], slope[moving, vehicle])
    return transform(poses[..., 3], slope, poses[..., :3])


def cameras(rig: Rig) -> dict[str, Camera]:
    """By name, in the order of a clip's views."""
    if rig.cameras:
        names = list(rig.cameras)
        order = view_order([rig.cameras[name].yaw for name in names])
        return {names[index]: rig.cameras[names[index]] for index in order}

    def camera(side: int, thirds_ahead: int) -> Camera:
        position = (rig.ahead + rig.center_ahead * thirds_ahead / 3, side * rig.side_offset, rig.height)
        return Camera(field_of_view=rig.field_of_view, yaw=side * rig.side_yaw, pitch=rig.pitch, position=position)

    return {"left": camera(1, -1), "center": camera(0, 2), "right": camera(-1, -1)}


def mount(camera: Camera) -> Float[np.ndarray, "4 4"]:
    vehicle_from_body = transform(np.radians(camera.yaw), np.radians(camera.pitch), np.array(camera.position))
    vehicle_from_body[:3, :3] = vehicle_from_body[:3, :3] @ FORWARD_LEFT_UP_FROM_CAMERA
    return vehicle_from_body


def vehicle_from_camera(rig: Rig) -> Float[np.ndarray, "view 4 4"]:
    return np.array([mount(camera) for camera in cameras(rig).values()])


def focal_length(field_of_view: float, width: int) -> float:
    return float(width / 2 / np.tan(np.radians(field_of_view) / 2))


def intrinsics(rig: Rig, height: int, width: int) -> Float[np.ndarray, "view 3 3"]:
    focals = [focal_length(camera.field_of_view, width) for camera in cameras(rig).values()]
    return np.array([pinhole(focal, focal, width / 2, height / 2) for focal in focals])
