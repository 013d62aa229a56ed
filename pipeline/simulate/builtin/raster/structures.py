"""The layouts of scene.h, and meshes and textures in them."""

from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.simulate.builtin.mesh import Mesh, cross

CLUSTER_TRIANGLES = 24  # visibility.h's MOST_IN_CLUSTER
BLOCK = 24.0  # metres; a cluster's triangles lie in one block of this size
SIZE_CLASSES = (0.1, 1.0)  # square metres; a cluster's triangles are of one class, and so vanish together


def _structure(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


EXTENT = _structure(centre="3f4", radius="f4", area="3f4")
CLUSTER = _structure(centre="3f4", radius="f4", largest_area="f4", first="i4", count="i4")
GEOMETRY = _structure(triangles="u8", extents="u8", clusters="u8", cluster_count="i4", owner="i4")
INSTANCE = _structure(geometry=GEOMETRY, world_from_mesh="(3,4)f4", paint="3f4", padding="f4")
CAMERA = _structure(
    camera_from_world="(3,4)f4", focal="2f4", centre="2f4", near="f4", far="f4", width="i4", height="i4"
)
LIGHTING = _structure(
    **dict.fromkeys(("toward_sun", "sunlight", "ambient", "zenith", "horizon"), "3f4"),
    **dict.fromkeys(("cloud", "wetness", "visibility", "saturation", "vignette"), "f4"),
    **dict.fromkeys(("texture_size", "cloud_layer", "padding"), "i4"),
    textures="u8",
    shadows="u8",
    sun=CAMERA,
)


class ClusteredMesh:
    """Triangles in groups that a camera can skip whole. It must outlive every use of its `geometry`."""

    def __init__(self, mesh: Mesh) -> None:
        centres = mesh[..., :3].mean(axis=1)
        areas = cross(mesh[:, 1, :3] - mesh[:, 0, :3], mesh[:, 2, :3] - mesh[:, 0, :3]) / 2
        sizes = np.linalg.norm(areas, axis=1)
        blocks = np.round(centres[:, :2] / BLOCK) @ np.array([10, 1e7]) + np.digitize(sizes, SIZE_CLASSES)
        order = np.argsort(blocks, kind="stable")
        self.triangles = np.ascontiguousarray(mesh[order], np.float32)
        corners = self.triangles[..., :3]

        self.extents = np.empty(len(mesh), EXTENT)
        self.extents["centre"] = centres[order]
        self.extents["radius"] = np.linalg.norm(corners - centres[order, None], axis=-1).max(axis=1)
        self.extents["area"] = areas[order]

        place_in_block = np.arange(len(mesh)) - np.searchsorted(blocks[order], blocks[order])
        firsts = np.flatnonzero(place_in_block % CLUSTER_TRIANGLES == 0)
        low = np.minimum.reduceat(corners.min(axis=1), firsts)
        high = np.maximum.reduceat(corners.max(axis=1), firsts)
        self.clusters = np.empty(len(firsts), CLUSTER)
        self.clusters["centre"] = (low + high) / 2
        self.clusters["radius"] = np.linalg.norm(high - low, axis=1) / 2
        self.clusters["largest_area"] = np.maximum.reduceat(sizes[order], firsts)
        self.clusters["first"] = firsts
        self.clusters["count"] = np.diff(firsts, append=len(mesh))

        addresses = (array.ctypes.data for array in (self.triangles, self.extents, self.clusters))
        self.geometry = np.array((*addresses, len(firsts), 0), GEOMETRY)


def mipmaps(textures: UInt8[np.ndarray, "layer size size 4"]) -> Float[np.ndarray, "layer texel 4"]:
    levels = [textures.astype(np.float32) / 255]
    while (level := levels[-1]).shape[1] > 1:
        levels.append((level[:, ::2, ::2] + level[:, ::2, 1::2] + level[:, 1::2, ::2] + level[:, 1::2, 1::2]) / 4)
    return np.concatenate([level.reshape(len(textures), -1, 4) for level in levels], axis=1)


def cameras(
    world_from_camera: Float[np.ndarray, "*shape 4 4"],
    intrinsics: Float[np.ndarray, "*#shape 3 3"],
    height: int,
    width: int,
    near: float,
    far: float,
) -> np.ndarray:
    records = np.empty(world_from_camera.shape[:-2], CAMERA)
    records["camera_from_world"] = np.linalg.inv(world_from_camera)[..., :3, :]
    records["focal"] = intrinsics[..., [0, 1], [0, 1]]
    records["centre"] = intrinsics[..., :2, 2]
    records[["near", "far", "width", "height"]] = near, far, width, height
    return records
