"""Road users without cameras, as box tracks in the cameras' world."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, Self, get_args

import numpy as np
from jaxtyping import Bool, Float, Float64, Shaped

type ActorKind = Literal["car", "van", "truck", "cyclist", "pedestrian"]
ACTOR_KINDS: tuple[ActorKind, ...] = get_args(ActorKind.__value__)
PEOPLE: tuple[ActorKind, ...] = ("cyclist", "pedestrian")  # the other kinds are vehicles
# In lengths forward, widths left and heights up from the middle of a box's floor.
UNIT_CORNERS = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))


@dataclass(frozen=True)
class Actors:
    kinds: Shaped[np.ndarray, " actor"]  # strings, of ACTOR_KINDS
    colours: Float[np.ndarray, "actor rgb"]  # from 0 to 1; NaN if unknown
    sizes: Float[np.ndarray, "actor length_width_height"]  # metres
    poses: Float64[np.ndarray, "time actor xyz_yaw"]  # the middle of the box's floor, and radians to the left of x
    present: Bool[np.ndarray, "time actor"]  # where it is not, its pose is finite and means nothing

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def are_vehicles(self) -> Bool[np.ndarray, " actor"]:
        return ~np.isin(self.kinds, PEOPLE)

    def during(self, frames: slice | np.ndarray) -> Self:
        """The same actors, in the same order, at some of the frames."""
        return replace(self, poses=self.poses[frames], present=self.present[frames])

    def only(self, chosen: slice | np.ndarray) -> Self:
        """Some of the actors, at all frames."""
        return type(self)(
            self.kinds[chosen], self.colours[chosen], self.sizes[chosen], self.poses[:, chosen], self.present[:, chosen]
        )

    def beside(self, others: Actors | None) -> Actors:
        if others is None:
            return self
        return Actors(
            np.concatenate([self.kinds, others.kinds]),
            np.concatenate([self.colours, others.colours]),
            np.concatenate([self.sizes, others.sizes]),
            np.concatenate([self.poses, others.poses], axis=1),
            np.concatenate([self.present, others.present], axis=1),
        )

    def corners(self) -> Float64[np.ndarray, "time actor 8 3"]:
        return box_corners(self.poses, self.sizes)


def box_corners(
    poses: Float[np.ndarray, "*shape xyz_yaw"], sizes: Float[np.ndarray, "*#shape 3"]
) -> Float64[np.ndarray, "*shape 8 3"]:
    forward, left, up = np.moveaxis(UNIT_CORNERS * sizes[..., None, :], -1, 0)
    x, y, z, yaw = np.moveaxis(poses[..., None, :], -1, 0)
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    return np.stack([x + cos * forward - sin * left, y + sin * forward + cos * left, z + up], axis=-1)
