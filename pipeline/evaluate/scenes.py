"""Chamfer distance and reprojection depth error between two vehicles (appendix B.1.2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from pykdtree.kdtree import KDTree

from codrive.pipeline.clips.projection import image_from_offset, pinhole, rays
from codrive.pipeline.evaluate.protocol import PROTOCOL

type Cloud = Float[np.ndarray, "3 point"]  # float32, each axis in one run, which is several times faster
REMAP_ROW = 256  # OpenCV's maps must have short rows


@lru_cache(maxsize=64)
def _grid_rays(height: int, width: int, stride: int, lens: tuple[float, float, float, float]) -> Cloud:
    pixels = np.mgrid[:height:stride, :width:stride].reshape(2, -1)[::-1].T + 0.5
    return np.ascontiguousarray(rays(pixels, pinhole(*lens)).T, np.float32)


@dataclass(frozen=True)
class LiftedView:
    """One camera at one time."""

    depth: Float[np.ndarray, "height width"]
    static: Bool[np.ndarray, "height width"]
    intrinsics: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]

    @cached_property
    def stride(self) -> int:
        return math.ceil(int(self.depth.shape[1]) / PROTOCOL.grid_width)

    @cached_property
    def fewest_points(self) -> float:
        return float(PROTOCOL.least_overlap * self.depth.size / self.stride**2)

    def on_grid(self, image: np.ndarray) -> np.ndarray:
        return image[:: self.stride, :: self.stride].ravel()

    def cloud(self, origin: np.ndarray) -> Cloud:
        """The grid's pixels in the world, from `origin` (equation 24)."""
        lens = tuple(self.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]])
        points = self.world_from_camera[:3, :3].astype(np.float32) @ _grid_rays(*self.depth.shape, self.stride, lens)
        points *= self.on_grid(self.depth)
        points += (self.world_from_camera[:3, 3] - origin).astype(np.float32)[:, None]
        return np.asarray(points)

    def projected(self, points: Cloud, origin: np.ndarray) -> tuple[Cloud, Bool[np.ndarray, " point"]]:
        """Pixels times depths, and depths; and which points this view observes (equation 25)."""
        matrix = image_from_offset(self.intrinsics, self.world_from_camera)
        projected = matrix.astype(np.float32) @ points
        projected += (matrix @ (origin - self.world_from_camera[:3, 3])).astype(np.float32)[:, None]
        x, y, z = projected
        height, width = self.depth.shape
        return projected, (z <= PROTOCOL.farthest) & (x >= 0) & (x < width * z) & (y >= 0) & (y < height * z)

    def depth_errors(self, projected: Cloud, targets: Int[np.ndarray, " point"]) -> dict[int, float]:
        """Equation 30, by target view, for their points that fall within this one."""
        count = len(targets)
        predicted = projected[2]
        pixels = np.zeros((2, -(-count // REMAP_ROW) * REMAP_ROW), np.float32)
        np.divide(projected[:2], predicted, out=pixels[:, :count])
        columns, rows = pixels[:, :count].astype(np.int32)
        static = self.static.take(rows * self.static.shape[1] + columns, mode="clip")
        x, y = (pixels - 0.5).reshape(2, -1, REMAP_ROW)
        found = cv2.remap(self.depth.astype(np.float32, copy=False), x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        totals = np.bincount(targets, static * np.abs(1 - found.ravel()[:count] / predicted))
        counts = np.bincount(targets, static)
        return {int(view): totals[view] / counts[view] for view in np.flatnonzero(counts >= self.fewest_points)}


def scene_errors(a: Sequence[LiftedView], b: Sequence[LiftedView], turn: int = 0) -> tuple[float | None, list[float]]:
    """One frame's CD, if enough is co-visible, and the RE of each pair of views that overlap, in both directions.

    A large cloud's distances are taken at every nth point, starting from one that moves on with each `turn`.
    """
    origin = a[0].world_from_camera[:3, 3]  # float32 is enough near it, and not at a map's coordinates
    seen_of_a, errors_of_a = _seen_by(a, b, origin)
    seen_of_b, errors_of_b = _seen_by(b, a, origin)
    errors = errors_of_a + errors_of_b
    if min(len(seen_of_a), len(seen_of_b)) < a[0].fewest_points:
        return None, errors
    return (_mean_distance(seen_of_a, seen_of_b, turn) + _mean_distance(seen_of_b, seen_of_a, turn)) / 2, errors


def _seen_by(
    targets: Sequence[LiftedView], sources: Sequence[LiftedView], origin: np.ndarray
) -> tuple[Float[np.ndarray, "point 3"], list[float]]:
    """The targets' static points that the sources observe, and the depth error of each pair of views."""
    points = np.concatenate([view.cloud(origin) for view in targets], axis=1)
    static = np.concatenate([view.on_grid(view.static) for view in targets])
    near = static & np.concatenate([view.on_grid(view.depth) <= PROTOCOL.farthest for view in targets])
    observed = np.zeros(len(static), bool)
    errors: dict[tuple[int, int], float] = {}
    for index, source in enumerate(sources):
        projected, inside = source.projected(points, origin)
        observed |= inside
        if len(valid := np.flatnonzero(inside & near)) >= source.fewest_points:
            by_target = source.depth_errors(projected.take(valid, axis=1), valid // (len(static) // len(targets)))
            errors |= {(target, index): float(error) for target, error in by_target.items()}
    return np.ascontiguousarray(points.compress(observed & static, axis=1).T), [errors[pair] for pair in sorted(errors)]


def _mean_distance(points: Float[np.ndarray, "point 3"], others: Float[np.ndarray, "other 3"], turn: int) -> float:
    step = len(points) // PROTOCOL.fewest_queries | 1  # odd, so that it does not keep to some of the grid's columns
    return float(KDTree(others, leafsize=20).query(points[turn % step :: step].copy())[0].mean())
