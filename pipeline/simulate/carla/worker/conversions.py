"""CARLA's left-handed axes and BGRA images, converted here and nowhere else."""

import math

import carla
import numpy as np

MIRROR = np.diag([1.0, -1, 1, 1])  # CARLA's y points right
SKY = 999.0  # metres; depth cameras end at 1,000


def from_carla(transform: carla.Transform) -> np.ndarray:
    """The 4x4 pose of a body whose axes are x forward, y left, z up."""
    return np.asarray(MIRROR @ np.array(transform.get_matrix()) @ MIRROR)


def to_carla(pose: np.ndarray) -> carla.Transform:
    matrix = MIRROR @ pose @ MIRROR
    rotation = carla.Rotation(
        pitch=math.degrees(math.asin(np.clip(matrix[2, 0], -1, 1))),
        yaw=math.degrees(math.atan2(matrix[1, 0], matrix[0, 0])),
        roll=math.degrees(math.atan2(-matrix[2, 1], matrix[2, 2])),
    )
    return carla.Transform(carla.Location(*matrix[:3, 3].tolist()), rotation)


def box(actor: carla.Actor) -> np.ndarray:
    """The middle of its box's floor in the actor's own frame, then the box's length, width and height."""
    bounds = actor.bounding_box
    floor = [bounds.location.x, -bounds.location.y, bounds.location.z - bounds.extent.z]
    return np.array([floor, [2 * bounds.extent.x, 2 * bounds.extent.y, 2 * bounds.extent.z]])


def colours(image: carla.Image) -> np.ndarray:
    """RGB, as uint8 [height, width, 3]."""
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)[..., 2::-1].copy()


def depth(image: carla.Image) -> np.ndarray:
    """Metres along the optical axis, as float32 [height, width]. The sky is infinite."""
    metres = (colours(image) @ np.array([1, 256, 256**2]) / (256**3 - 1) * 1000).astype(np.float32)
    return np.where(metres < SKY, metres, np.float32(np.inf))
