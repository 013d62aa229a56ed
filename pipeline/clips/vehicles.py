"""The vehicles that carry the cameras: their bodies, and their poses from their cameras' poses."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float64, Shaped

from codrive.models.sizes import CAR_SIZE
from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.projection import level_transform, pose_of


@dataclass(frozen=True)
class CameraVehicles:
    """A vehicle's axes are forward, left and up, from its centre on the road."""

    vehicle_from_camera: Float64[np.ndarray, "vehicle view 4 4"]
    kinds: Shaped[np.ndarray, " vehicle"]  # strings, of ACTOR_KINDS
    colours: Float[np.ndarray, "vehicle rgb"]  # from 0 to 1; NaN if unknown
    sizes: Float[np.ndarray, "vehicle length_width_height"]

    @classmethod
    def nominal(cls, vehicle_from_camera: Float64[np.ndarray, "vehicle view 4 4"]) -> CameraVehicles:
        """Cars of the usual size, whose colours are unknown."""
        count = len(vehicle_from_camera)
        return cls(
            vehicle_from_camera, np.full(count, "car"), np.full((count, 3), np.nan), np.tile(CAR_SIZE, (count, 1))
        )

    @classmethod
    def under(
        cls, world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"], front: int, camera_height: float
    ) -> CameraVehicles:
        """For a clip that has only cameras: cars below the middle of each rig, which head where `front` looks."""
        first = world_from_camera[0]
        centre = first[:, :, :3, 3].mean(axis=1) - [0, 0, camera_height]
        yaw = np.arctan2(first[:, front, 1, 2], first[:, front, 0, 2])
        world_from_vehicle = level_transform(np.column_stack([centre, yaw]))
        return cls.nominal(np.linalg.inv(world_from_vehicle)[:, None] @ first)

    def only(self, chosen: slice | list[int]) -> CameraVehicles:
        return CameraVehicles(
            self.vehicle_from_camera[chosen], self.kinds[chosen], self.colours[chosen], self.sizes[chosen]
        )

    def world_from_vehicle(
        self, world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"]
    ) -> Float64[np.ndarray, "time vehicle 4 4"]:
        return np.asarray(world_from_camera[:, :, 0] @ np.linalg.inv(self.vehicle_from_camera[:, 0]))

    def poses(
        self, world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"]
    ) -> Float64[np.ndarray, "time vehicle xyz_yaw"]:
        """The yaw does not jump between frames."""
        poses = pose_of(self.world_from_vehicle(world_from_camera))
        poses[..., 3] = np.unwrap(poses[..., 3], axis=0)
        return poses

    def as_actors(self, world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"]) -> Actors:
        poses = self.poses(world_from_camera)
        return Actors(self.kinds, self.colours, self.sizes, poses, np.ones(poses.shape[:2], bool))
