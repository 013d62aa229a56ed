"""A.1's three cameras on a vehicle whose axes are x forward, y left, z up."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.params.simulation import Rig


def transform(
    yaw: np.ndarray, pitch: np.ndarray, position: Float[np.ndarray, "*shape 3"]
) -> Float[np.ndarray, "*shape 4 4"]:
    """Yaw is to the left and pitch is upward, in radians."""
    angles = np.stack(np.broadcast_arrays(yaw, -pitch), axis=-1).reshape(-1, 2)
    return rigid(Rotation.from_euler("ZY", angles).as_matrix().reshape(*position.shape[:-1], 3, 3), position)


def world_from_vehicle(poses: Float[np.ndarray, "time vehicle xyz_yaw"]) -> Float[np.ndarray, "time vehicle 4 4"]:
    motion = np.gradient(poses[..., :3], axis=0)
    slope = np.arctan2(motion[..., 2], np.linalg.norm(motion[..., :2], axis=-1))
    return transform(poses[..., 3], slope, poses[..., :3])


def vehicle_from_camera(rig: Rig) -> Float[np.ndarray, "view 4 4"]:
    ahead = rig.ahead + rig.center_ahead * np.array([-1, 2, -1]) / 3
    side = np.array([1, 0, -1])
    position = np.stack([ahead, side * rig.side_offset, np.full(3, rig.height)], axis=-1)
    mount = transform(np.radians(side * rig.side_yaw), np.radians(np.array(rig.pitch)), position)
    mount[:, :3, :3] = mount[:, :3, :3] @ FORWARD_LEFT_UP_FROM_CAMERA
    return mount


def intrinsics(rig: Rig, height: int, width: int) -> Float[np.ndarray, "3 3"]:
    focal = width / 2 / np.tan(np.radians(rig.field_of_view) / 2)
    return pinhole(focal, focal, width / 2, height / 2)
