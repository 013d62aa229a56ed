"""Road users' meshes at every frame."""

from functools import cache, lru_cache

import numpy as np
from jaxtyping import Float

from codrive.models.paints import NEUTRAL
from codrive.pipeline.simulate.builtin.cars import car_mesh
from codrive.pipeline.simulate.builtin.mesh import Mesh, placed
from codrive.pipeline.simulate.builtin.people import cyclist_mesh, pedestrian_mesh
from codrive.pipeline.simulate.lanes import arc_length
from codrive.pipeline.simulate.scenario import CYCLIST, PEDESTRIAN, RoadUser

UNPAINTED = (0, 0, 0)  # marks the parts that take a road user's own colour
CYCLE_LENGTHS = {PEDESTRIAN: 1.4, CYCLIST: 4.0}  # metres for two steps, or for one turn of the pedals


def moving_mesh(user: RoadUser, world_from_user: Float[np.ndarray, "time 4 4"], every: int) -> list[Mesh]:
    """In the world, at every `every`-th frame."""
    if (world_from_user == world_from_user[0]).all():
        return [placed(_painted(user, 0), world_from_user[0])] * len(world_from_user[::every])
    strides = np.zeros(len(world_from_user))
    if user.kind in CYCLE_LENGTHS:
        phase = 2 * np.pi * arc_length(world_from_user[:, :3, 3]) / CYCLE_LENGTHS[user.kind]
        strides = np.round(2 * np.sin(phase)) / 2
    return [
        placed(_painted(user, stride), pose)
        for stride, pose in zip(strides[::every], world_from_user[::every], strict=True)
    ]


@lru_cache(maxsize=1024)
def _painted(user: RoadUser, stride: float) -> Mesh:
    mesh = _shape(user.kind, stride).copy()
    tints = mesh[..., 6:9]
    tints[~tints.any(axis=-1)] = np.array(user.colour or NEUTRAL["silver"]) / 255
    return mesh


@cache
def _shape(kind: str, stride: float) -> Mesh:
    if kind == PEDESTRIAN:
        return pedestrian_mesh(UNPAINTED, stride)
    if kind == CYCLIST:
        return cyclist_mesh(UNPAINTED, stride)
    return car_mesh(kind, UNPAINTED)
