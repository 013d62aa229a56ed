"""Road users' meshes at every frame."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from jaxtyping import Float

from codrive.pipeline.simulate.builtin.cars import car_mesh
from codrive.pipeline.simulate.builtin.people import cyclist_mesh, pedestrian_mesh
from codrive.pipeline.simulate.builtin.raster.structures import GEOMETRY, INSTANCE, ClusteredMesh
from codrive.pipeline.simulate.lanes import arc_length
from codrive.pipeline.simulate.scenario import CYCLIST, NEUTRAL, PEDESTRIAN, RoadUser

UNPAINTED = (0, 0, 0)  # marks the parts that take a road user's own colour
CYCLE_LENGTHS = {PEDESTRIAN: 1.4, CYCLIST: 4.0}  # metres for two steps, or for one turn of the pedals
STRIDES = (-1, -0.5, 0, 0.5, 1)


def instances_of(users: Sequence[RoadUser], world_from_user: Float[np.ndarray, "time user 4 4"]) -> np.ndarray:
    """INSTANCE records as [time, user], whose owners count from 1."""
    instances = np.zeros(world_from_user.shape[:2], INSTANCE)
    instances["world_from_mesh"] = world_from_user[..., :3, :]
    instances["paint"] = np.array([user.colour or NEUTRAL["silver"] for user in users]) / 255
    geometry = instances["geometry"]
    for index, user in enumerate(users):
        geometry[:, index] = shape_of(user.kind, 0).geometry
        if user.kind in CYCLE_LENGTHS:
            phase = 2 * np.pi * arc_length(world_from_user[:, index, :3, 3]) / CYCLE_LENGTHS[user.kind]
            shapes = np.array([shape_of(user.kind, stride).geometry for stride in STRIDES], GEOMETRY)
            geometry[:, index] = shapes[np.abs(np.sin(phase)[:, None] - STRIDES).argmin(axis=1)]
    geometry["owner"] = 1 + np.arange(len(users))
    return instances


@cache
def shape_of(kind: str, stride: float) -> ClusteredMesh:
    if kind == PEDESTRIAN:
        return ClusteredMesh(pedestrian_mesh(UNPAINTED, stride))
    if kind == CYCLIST:
        return ClusteredMesh(cyclist_mesh(UNPAINTED, stride))
    return ClusteredMesh(car_mesh(kind, UNPAINTED))
