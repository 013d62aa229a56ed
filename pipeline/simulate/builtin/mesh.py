"""Triangle soups and the few shapes that the towns are made of."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from codrive.pipeline.simulate.builtin.textures import Texture

# A vertex is position (3), normal (3), tint (3), texture coordinates and layer (3), and gloss (1).
Mesh = Float[np.ndarray, "triangle 3 13"]
WET_WHEN_RAINING = -1.0  # a gloss that the weather decides
_UV_FROM_POSITION = np.array([[1, 0], [0.7, 0], [0, 1]]) / 5
_TRIANGLES_OF_QUAD = np.array([0, 1, 2, 0, 2, 3])
_NEXT = np.array([1, 2, 0])
_PREVIOUS = np.array([2, 0, 1])


def cross(a: Float[np.ndarray, "*shape 3"], b: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
    """Several times as fast as NumPy's on the few vectors of one shape."""
    return np.asarray(a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1))


def quads(
    corners: Float[np.ndarray, "*quad 4 3"],
    tint: ArrayLike,
    texture: int = Texture.PLAIN,
    uv: ArrayLike = 0.0,
    gloss: float = 0.0,
) -> Mesh:
    """Corners run anticlockwise as seen from the visible side. Tints are 0 to 255."""
    corners = corners.reshape(-1, 4, 3)
    normal = cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    vertices = np.empty((len(corners), 4, 13), np.float32)
    vertices[..., 0:3] = corners
    vertices[..., 3:6] = (normal / np.sqrt(np.vecdot(normal, normal) + 1e-18)[:, None])[:, None]
    vertices[..., 6:9] = np.asarray(tint) / 255
    vertices[..., 9:11] = uv
    vertices[..., 11] = texture
    vertices[..., 12] = gloss
    return vertices.take(_TRIANGLES_OF_QUAD, axis=1).reshape(-1, 3, 13)


def between(lower: Float[np.ndarray, "*line point 3"], upper: Float[np.ndarray, "*line point 3"]) -> np.ndarray:
    """The quads that join two lines. They face a viewer who sees `lower` below and running to the right."""
    corners = lower[..., :-1, :], lower[..., 1:, :], upper[..., 1:, :], upper[..., :-1, :]
    return np.concatenate(corners, axis=-1).reshape(*corners[0].shape[:-1], 4, 3)


def ring(sides: int, radius: float, height: float) -> Float[np.ndarray, "closed 3"]:
    return np.asarray(_unit_ring(sides) * (radius, radius, height))


@cache
def _unit_ring(sides: int) -> Float[np.ndarray, "closed 3"]:
    angle = 2 * np.pi * (np.arange(sides + 1) % sides + 0.5) / sides
    return np.column_stack([np.cos(angle), np.sin(angle), np.ones(sides + 1)])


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
    return np.asarray(corners @ _UV_FROM_POSITION)


def placed(mesh: Mesh, world_from_mesh: Float[np.ndarray, "4 4"]) -> Mesh:
    vertices = mesh.reshape(-1, 13).copy()
    vertices[:, 0:3] = vertices[:, 0:3] @ world_from_mesh[:3, :3].T + world_from_mesh[:3, 3]
    vertices[:, 3:6] = vertices[:, 3:6] @ world_from_mesh[:3, :3].T
    return vertices.reshape(mesh.shape)
