"""Calls into the rasteriser."""

import numpy as np
from jaxtyping import Float, Int, UInt8

from codrive.pipeline.simulate.builtin.raster.library import library


class Canvas:
    """Draws a picture for each of some CAMERA records, with a row of INSTANCE records for each."""

    def __init__(self, height: int, width: int, triangles: int) -> None:
        """`triangles` is the most that one picture's instances have together."""
        self.size = (height, width)
        self.scratch = np.empty(library().scratch_size(height, width, triangles), np.uint8)

    def colours(
        self, cameras: np.ndarray, instances: np.ndarray, lighting: np.ndarray
    ) -> UInt8[np.ndarray, "time height width 3"]:
        pixels = np.empty((len(cameras), *self.size, 3), np.uint8)
        library().draw_colours(*self._scene(cameras, instances), lighting.ctypes, pixels.ctypes)
        return pixels

    def truth(
        self, cameras: np.ndarray, instances: np.ndarray
    ) -> tuple[Float[np.ndarray, "time height width"], Int[np.ndarray, "time height width"]]:
        """Each pixel's depth, and the owner of what it shows."""
        depth = np.empty((len(cameras), *self.size), np.float32)
        owners = np.empty(depth.shape, np.int32)
        library().draw_truth(*self._scene(cameras, instances), depth.ctypes, owners.ctypes)
        return depth, owners

    def _scene(self, cameras: np.ndarray, instances: np.ndarray) -> tuple[object, ...]:
        # The C code checks nothing, and would write past its arrays.
        if len(instances) != len(cameras) or ((cameras["height"], cameras["width"]) != np.array([self.size]).T).any():
            raise ValueError("the cameras do not fit the instances or the canvas")
        cameras = np.ascontiguousarray(cameras)
        instances = np.ascontiguousarray(instances)
        return len(cameras), cameras.ctypes, instances.shape[1], instances.ctypes, self.scratch.ctypes
