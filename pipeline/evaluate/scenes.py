"""Chamfer distance and reprojection depth error between two vehicles (appendix B.1.2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from codrive.pipeline.clips.projection import at, in_image, lift, pixel_centres, project
from codrive.pipeline.evaluate.protocol import PROTOCOL


@dataclass(frozen=True)
class View:
    """One camera at one time."""

    depth: Float[np.ndarray, "height width"]
    static: Bool[np.ndarray, "height width"]
    intrinsics: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]

    @property
    def stride(self) -> int:
        return math.ceil(int(self.depth.shape[1]) / PROTOCOL.grid_width)

    @property
    def fewest_points(self) -> float:
        return PROTOCOL.least_overlap * self.depth.size / self.stride**2

    @cached_property
    def cloud(self) -> tuple[Float[np.ndarray, "point 3"], Float[np.ndarray, " point"]]:
        """The static pixels of the grid in the world, and their depths (equation 24)."""
        pixels = (pixel_centres(self.static[:: self.stride, :: self.stride]) - 0.5) * self.stride + 0.5
        depth = at(self.depth, pixels)
        return lift(pixels, depth, self.intrinsics, self.world_from_camera), depth


def scene_errors(a: Sequence[View], b: Sequence[View]) -> tuple[float | None, list[float]]:
    """One frame's CD, if enough is co-visible, and the RE of each pair of views that overlap, in both directions."""
    errors, covisible = [], []
    for own, others in ((a, b), (b, a)):
        parts = []
        for target in own:
            points, depth = target.cloud
            observed = np.zeros(len(points), bool)
            for source in others:
                pixels, predicted = project(points, source.intrinsics, source.world_from_camera)
                inside = in_image(pixels, predicted, source.depth.shape[0], source.depth.shape[1], PROTOCOL.farthest)
                observed |= inside  # equation 25
                valid = np.flatnonzero(inside & (depth <= PROTOCOL.farthest))
                valid = valid[at(source.static, pixels[valid])]
                if len(valid) >= target.fewest_points:
                    found = map_coordinates(source.depth, pixels[valid].T[::-1] - 0.5, order=1, mode="nearest")
                    errors.append(float(np.mean(np.abs(predicted[valid] - found) / predicted[valid])))  # equation 30
            parts.append(points[observed])
        covisible.append(np.concatenate(parts))
    if min(map(len, covisible)) < a[0].fewest_points:
        return None, errors
    # Sliding-midpoint cells suit points that crowd near the cameras.
    trees = [KDTree(points, leafsize=32, balanced_tree=False) for points in covisible]
    return float(np.mean(trees[1].query(covisible[0])[0]) + np.mean(trees[0].query(covisible[1])[0])) / 2, errors
