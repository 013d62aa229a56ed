"""CARLA's left-handed axes and BGRA images, converted here and nowhere else."""

import carla
import numpy as np
from jaxtyping import Float, UInt8

MIRROR = np.diag([1.0, -1, 1, 1])  # CARLA's y points right
SKY = 999.0  # metres; depth cameras end at 1,000


def from_carla(transform: carla.Transform) -> Float[np.ndarray, "4 4"]:
    """The pose of a body whose axes are x forward, y left, z up."""
    return np.asarray(MIRROR @ np.array(transform.get_matrix()) @ MIRROR)


def to_carla(pose: Float[np.ndarray, "4 4"]) -> carla.Transform:
    matrix = MIRROR @ pose @ MIRROR
    angles = np.arcsin(matrix[2, 0]), np.arctan2(matrix[1, 0], matrix[0, 0]), np.arctan2(-matrix[2, 1], matrix[2, 2])
    pitch, yaw, roll = np.degrees(angles).tolist()
    return carla.Transform(carla.Location(*matrix[:3, 3].tolist()), carla.Rotation(pitch=pitch, yaw=yaw, roll=roll))


def colours(image: carla.Image) -> UInt8[np.ndarray, "height width 3"]:
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)[..., 2::-1].copy()


def depth(image: carla.Image) -> Float[np.ndarray, "height width"]:
    metres = (colours(image) @ np.array([1, 256, 256**2]) / (256**3 - 1) * 1000).astype(np.float32)
    return np.where(metres < SKY, metres, np.float32(np.inf))
