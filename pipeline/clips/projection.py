"""Cameras' matrices, and appendix B.1.2's back-projection and projection. The image's corner is at (0, 0)."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

# Datasets and OpenCV count from the first pixel's centre. Adding this to their intrinsics gives ours.
HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])


def pinhole(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "3 3"]:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def rigid(rotations: ArrayLike, translations: ArrayLike = 0.0) -> Float[np.ndarray, "*shape 4 4"]:
    matrices = np.tile(np.eye(4), (*np.shape(rotations)[:-2], 1, 1))
    matrices[..., :3, :3] = rotations
    matrices[..., :3, 3] = translations
    return matrices


def level_transform(poses: Float[np.ndarray, "*shape xyz_yaw"]) -> Float[np.ndarray, "*shape 4 4"]:
    """The world from an upright body whose x axis points `yaw` radians to the left of the world's."""
    matrices = np.tile(np.eye(4), (*poses.shape[:-1], 1, 1))
    matrices[..., 0, 0] = matrices[..., 1, 1] = np.cos(poses[..., 3])
    matrices[..., 1, 0] = np.sin(poses[..., 3])
    matrices[..., 0, 1] = -np.sin(poses[..., 3])
    matrices[..., :3, 3] = poses[..., :3]
    return matrices


def pose_of(world_from_body: Float[np.ndarray, "*shape 4 4"]) -> Float[np.ndarray, "*shape xyz_yaw"]:
    yaw = np.arctan2(world_from_body[..., 1, :1], world_from_body[..., 0, :1])
    return np.concatenate([world_from_body[..., :3, 3], yaw], axis=-1)


def seen_from(
    observer: Float[np.ndarray, "*shape xyz_yaw"], target: Float[np.ndarray, "*shape xyz_yaw"]
) -> tuple[Float[np.ndarray, "*shape"], Float[np.ndarray, "*shape"]]:
    """How far the target is ahead of the observer, and how far to its left."""
    east = target[..., 0] - observer[..., 0]
    north = target[..., 1] - observer[..., 1]
    cos = np.cos(observer[..., 3])
    sin = np.sin(observer[..., 3])
    return cos * east + sin * north, cos * north - sin * east


def rays(pixels: Float[np.ndarray, "point 2"], intrinsics: np.ndarray) -> Float[np.ndarray, "point 3"]:
    """Each pixel's point at a depth of 1, in the camera's frame."""
    return np.column_stack([(pixels - intrinsics[:2, 2]) / intrinsics.diagonal()[:2], np.ones(len(pixels))])


def lift(
    pixels: Float[np.ndarray, "point 2"],
    depth: Float[np.ndarray, " point"],
    intrinsics: np.ndarray,
    world_from_camera: np.ndarray,
) -> Float[np.ndarray, "point 3"]:
    """Equation 24: pixels at their depths along the optical axis, in the world."""
    in_camera = rays(pixels, intrinsics) * depth[:, None]
    return np.asarray(in_camera @ world_from_camera[:3, :3].T + world_from_camera[:3, 3])


def image_from_offset(intrinsics: np.ndarray, world_from_camera: np.ndarray) -> Float[np.ndarray, "3 3"]:
    """Takes a point's offset from the camera, in the world's axes, to its pixel times its depth, and its depth."""
    return np.asarray(intrinsics @ world_from_camera[:3, :3].T)


def project(
    points: Float[np.ndarray, "*shape 3"], intrinsics: np.ndarray, world_from_camera: np.ndarray
) -> tuple[Float[np.ndarray, "*shape 2"], Float[np.ndarray, "*shape"]]:
    """Pixels, which mean nothing behind the camera, and depths."""
    projected = (points - world_from_camera[:3, 3]) @ image_from_offset(intrinsics, world_from_camera).T
    return projected[..., :2] / np.maximum(projected[..., 2:], 1e-6), projected[..., 2]


def in_image(
    pixels: np.ndarray, depth: np.ndarray, height: int, width: int, farthest: float
) -> Bool[np.ndarray, "*shape"]:
    x = pixels[..., 0]
    y = pixels[..., 1]
    return np.asarray((depth > 0) & (depth <= farthest) & (x >= 0) & (x < width) & (y >= 0) & (y < height))


def at(image: np.ndarray, pixels: Float[np.ndarray, "point 2"]) -> np.ndarray:
    """The values of the pixels in which the points fall."""
    columns, rows = np.clip(pixels.astype(int), 0, [image.shape[1] - 1, image.shape[0] - 1]).T
    return np.asarray(image[rows, columns])


def pixel_centres(chosen: Bool[np.ndarray, "height width"]) -> Float[np.ndarray, "point 2"]:
    return np.argwhere(chosen)[:, ::-1] + 0.5
