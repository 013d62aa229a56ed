"""Triangle soups and the few shapes that the towns are made of."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from codrive.pipeline.simulate.builtin.textures import Texture

# A vertex is position (3), normal (3), tint (3), texture coordinates and layer (3), and gloss (1).
Mesh = Float[np.ndarray, "triangle 3 13"]
WET_WHEN_RAINING = -1.0  # a gloss that the weather decides


def quads(
    corners: Float[np.ndarray, "*quad 4 3"],
    tint: ArrayLike,
    texture: int = Texture.PLAIN,
    uv: ArrayLike = 0.0,
    gloss: float = 0.0,
) -> Mesh:
    """Corners run anticlockwise as seen from the visible side. Tints are 0 to 255."""
    corners = corners.reshape(-1, 4, 3)
    normal = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    vertices = np.empty((len(corners), 4, 13), np.float32)
    vertices[..., 0:3] = corners
    vertices[..., 3:6] = (normal / np.maximum(np.linalg.norm(normal, axis=-1, keepdims=True), 1e-9))[:, None]
    vertices[..., 6:9] = np.asarray(tint) / 255
    vertices[..., 9:11] = uv
    vertices[..., 11] = texture
    vertices[..., 12] = gloss
    return vertices[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 13)


def between(lower: Float[np.ndarray, "*line point 3"], upper: Float[np.ndarray, "*line point 3"]) -> np.ndarray:
    """The quads that join two lines. They face a viewer who sees `lower` below and running to the right."""
    return np.stack([lower[..., :-1, :], lower[..., 1:, :], upper[..., 1:, :], upper[..., :-1, :]], axis=-2)


def ring(sides: int, radius: float, height: float) -> Float[np.ndarray, "closed 3"]:
    angle = np.linspace(0, 2 * np.pi, sides + 1) + np.pi / sides
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), np.full(sides + 1, height)], axis=-1)


def lathe(sides: int, profile: Sequence[tuple[float, float]], tint: ArrayLike, texture: int = Texture.PLAIN) -> Mesh:
    """A solid of revolution around z, from (radius, height) pairs that run upward."""
    rings = np.array([ring(sides, radius, height) for radius, height in profile])
    corners = between(rings[:-1], rings[1:]).reshape(-1, 4, 3)
    return quads(corners, tint, texture, uv=_wrapped(corners))


def limb(
    bottom: ArrayLike, top: ArrayLike, length: float, width: float, tint: ArrayLike, texture: int = Texture.PLAIN
) -> Mesh:
    """A box with a lid and no floor, which leans from the middle of its `bottom` to that of its `top`."""
    outline = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0), (-1, -1, 0)]) * [length / 2, width / 2, 0]
    corners = np.array([*between(outline + bottom, outline + top), outline[:4] + top])
    return quads(corners, tint, texture, uv=_wrapped(corners))


def _wrapped(corners: Float[np.ndarray, "quad 4 3"]) -> Float[np.ndarray, "quad 4 2"]:
    """Texture coordinates for upright faces that look any way."""
    return np.stack([corners[..., 0] + 0.7 * corners[..., 1], corners[..., 2]], -1) / 5


def placed(mesh: Mesh, world_from_mesh: Float[np.ndarray, "4 4"]) -> Mesh:
    moved = mesh.copy()
    moved[..., 0:3] = mesh[..., 0:3] @ world_from_mesh[:3, :3].T + world_from_mesh[:3, 3]
    moved[..., 3:6] = mesh[..., 3:6] @ world_from_mesh[:3, :3].T
    return moved
