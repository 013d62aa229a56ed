"""Chamfer distance and reprojection depth error between two vehicles (appendix B.1.2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float
from pykdtree.kdtree import KDTree

from codrive.pipeline.evaluate.protocol import PROTOCOL

type Cloud = Float[np.ndarray, "3 point"]


@cache
def _grid(height: int, width: int, stride: int) -> Cloud:
    rows, columns = np.mgrid[:height:stride, :width:stride].reshape(2, -1)
    return np.array([columns + 0.5, rows + 0.5, np.ones(len(rows))], np.float32)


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
        return PROTOCOL.least_overlap * self.depth.size / self.stride**2

    def cloud(self, origin: np.ndarray) -> tuple[Cloud, Bool[np.ndarray, " point"], Bool[np.ndarray, " point"]]:
        """The grid's pixels in the world (equation 24), which of them are static, and which of those are near."""
        depth, static = (image[:: self.stride, :: self.stride].ravel() for image in (self.depth, self.static))
        world_from_pixel = self.world_from_camera[:3, :3] @ np.linalg.inv(self.intrinsics)
        points = world_from_pixel.astype(np.float32) @ _grid(*self.depth.shape, self.stride)
        points *= depth
        points += (self.world_from_camera[:3, 3] - origin).astype(np.float32)[:, None]
        return points, static, static & (depth <= PROTOCOL.farthest)

    def projection(self, origin: np.ndarray) -> Float[np.ndarray, "3 4"]:
        matrix = self.intrinsics @ self.world_from_camera[:3, :3].T
        return np.column_stack([matrix, matrix @ (origin - self.world_from_camera[:3, 3])]).astype(np.float32)

    def depth_error(self, projected: Cloud) -> float | None:
        """Equation 30, for another view's points that fall within this one."""
        pixels = projected[:2] / projected[2]
        predicted = projected[2]
        columns, rows = pixels.astype(np.intp)
        static = self.static.take(rows * self.static.shape[1] + columns, mode="clip")
        if (count := np.count_nonzero(static)) < self.fewest_points:
            return None
        x, y = (np.resize(axis - 0.5, (len(axis) // 256 + 1, 256)) for axis in pixels)  # OpenCV's rows are short
        found = cv2.remap(self.depth.astype(np.float32, copy=False), x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return float(np.abs(1 - found.ravel()[: len(static)] / predicted) @ static) / count


def scene_errors(a: Sequence[LiftedView], b: Sequence[LiftedView], turn: int = 0) -> tuple[float | None, list[float]]:
    """One frame's CD, if enough is co-visible, and the RE of each pair of views that overlap, in both directions.

    A large cloud's distances are taken at every nth point, starting from one that moves on with each `turn`.
    """
    origin = a[0].world_from_camera[:3, 3]  # float32 is enough near it, and not at a map's coordinates
    errors = []
    covisible = []
    for own, others in ((a, b), (b, a)):
        projections = [source.projection(origin) for source in others]
        parts = []
        for target in own:
            points, static, near = target.cloud(origin)
            observed = np.zeros(len(static), bool)
            for source, projection in zip(others, projections, strict=True):
                projected = projection[:, :3] @ points
                projected += projection[:, 3:]
                x, y, z = projected
                height, width = source.depth.shape
                inside = (z <= PROTOCOL.farthest) & (x >= 0) & (x < width * z) & (y >= 0) & (y < height * z)
                observed |= inside  # equation 25
                if np.count_nonzero(valid := inside & near) >= target.fewest_points:
                    errors.append(source.depth_error(projected.compress(valid, axis=1)))
            parts.append(points.compress(observed & static, axis=1))
        covisible.append(np.ascontiguousarray(np.concatenate(parts, axis=1).T))
    chamfer = None
    if min(map(len, covisible)) >= a[0].fewest_points:
        chamfer = (
            _mean_distance(covisible[0], covisible[1], turn) + _mean_distance(covisible[1], covisible[0], turn)
        ) / 2
    return chamfer, [error for error in errors if error is not None]


def _mean_distance(points: Float[np.ndarray, "point 3"], others: Float[np.ndarray, "other 3"], turn: int) -> float:
    step = len(points) // PROTOCOL.fewest_queries | 1  # odd, so that it does not keep to some of the grid's columns
    return float(KDTree(others, leafsize=20).query(points[turn % step :: step].copy())[0].mean())
