"""What is commanded in one scene: where each camera is, and where every other road user is."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from jaxtyping import Bool, Float, Float64, Int
from torch import Tensor

from codrive.models.cameras import Cameras, invert_rigid
from codrive.models.sizes import CAR_SIZE, front_view

KINDS = 5  # car, van, truck, cyclist and pedestrian
VEHICLE_BOX = (*CAR_SIZE[:2], 1.5)  # drawn for a vehicle with cameras; saved models depend on it
CAMERAS_ABOVE_FLOOR = 1.6  # metres, where the mounts are not known

type Indices = slice | Tensor | list[int]
type Colours = Float[Tensor, "vehicle rgb"]  # from 0 to 1; NaN if unknown
type Mounts = Float64[Tensor, "vehicle view 4 4"]  # forward, left and up from the vehicle's centre on the road


@dataclass(frozen=True)
class Boxes:
    """Road users, in the cameras' world, whose z is up."""

    poses: Float64[Tensor, "time box xyz_yaw"]  # the middle of the floor, and radians to the left of x
    sizes: Float[Tensor, "box length_width_height"]
    kinds: Int[Tensor, " box"]
    colours: Float[Tensor, "box rgb"]  # from 0 to 1; NaN if unknown
    present: Bool[Tensor, "time box"]

    def __len__(self) -> int:
        return len(self.kinds)

    def during(self, times: Indices) -> Self:
        return replace(self, poses=self.poses[times], present=self.present[times])

    def only(self, boxes: Indices) -> Boxes:
        return Boxes(
            self.poses[:, boxes], self.sizes[boxes], self.kinds[boxes], self.colours[boxes], self.present[:, boxes]
        )

    def beside(self, others: Boxes | None) -> Boxes:
        if others is None:
            return self
        return Boxes(
            torch.cat([self.poses, others.poses.to(self.poses)], dim=1),
            torch.cat([self.sizes, others.sizes.to(self.sizes)]),
            torch.cat([self.kinds, others.kinds.to(self.kinds)]),
            torch.cat([self.colours, others.colours.to(self.colours)]),
            torch.cat([self.present, others.present.to(self.present)], dim=1),
        )

    def world_from_box(self) -> Float64[Tensor, "time box 4 4"]:
        """A box's frame is at its centre, with x forward, y left and z up."""
        cos = self.poses[..., 3].cos()
        sin = self.poses[..., 3].sin()
        matrices = torch.eye(4).to(self.poses).repeat(*cos.shape, 1, 1)
        matrices[..., :2, :2] = torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2))
        matrices[..., :3, 3] = self.poses[..., :3]
        matrices[..., 2, 3] += self.sizes[:, 2] / 2
        return matrices


@dataclass(frozen=True)
class Controls:
    cameras: Cameras  # one scene, with a pose for every video frame
    actors: Boxes | None = None
    vehicle_from_camera: Mounts | None = None

    def __len__(self) -> int:
        return self.cameras.world_from_camera.shape[1]

    def check(self, rig: tuple[int, ...]) -> None:
        """`rig` is how many vehicles and views the first frames have."""
        poses = self.cameras.world_from_camera
        if len(poses) != 1 or poses.shape[2:4] != rig or self.cameras.intrinsics.shape[1:3] != rig:
            raise ValueError(f"cameras must be one scene of {tuple(rig)} vehicles and views, like first_frames")
        if not (poses.isfinite().all() and self.cameras.intrinsics.isfinite().all()):
            raise ValueError("the cameras hold NaN or infinite values")
        if self.vehicle_from_camera is not None and self.vehicle_from_camera.shape != (*rig, 4, 4):
            raise ValueError(f"vehicle_from_camera must be {(*rig, 4, 4)}, not {tuple(self.vehicle_from_camera.shape)}")
        if self.actors and self.actors.poses.shape != (len(self), len(self.actors), 4):
            raise ValueError(f"each actor needs x, y, z and yaw at each of the cameras' {len(self)} times")
        if self.actors and not (self.actors.poses.isfinite().all() and (self.actors.sizes > 0).all()):
            raise ValueError("the actors' poses must be finite, and their sizes above 0")

    def during(self, times: Indices) -> Controls:
        cameras = replace(self.cameras, world_from_camera=self.cameras.world_from_camera[:, times])
        return Controls(cameras, self.actors.during(times) if self.actors else None, self.vehicle_from_camera)

    def then(self, later: Controls) -> Controls:
        """These frames, followed by later ones of the same cameras and actors."""
        poses = torch.cat([self.cameras.world_from_camera, later.cameras.world_from_camera], dim=1)
        actors = later.actors
        if self.actors and actors:
            actors = replace(
                actors,
                poses=torch.cat([self.actors.poses, actors.poses]),
                present=torch.cat([self.actors.present, actors.present]),
            )
        return Controls(replace(self.cameras, world_from_camera=poses), actors, self.vehicle_from_camera)

    def moved(self, motion: Float64[Tensor, "4 4"]) -> Controls:
        """The same drive elsewhere. `motion` turns only about the vertical."""
        cameras = replace(self.cameras, world_from_camera=motion @ self.cameras.world_from_camera.double())
        actors = self.actors
        if actors:
            places = actors.poses[..., :3] @ motion[:3, :3].T + motion[:3, 3]
            yaws = actors.poses[..., 3:] + torch.atan2(motion[1, 0], motion[0, 0])
            actors = replace(actors, poses=torch.cat([places, yaws], dim=-1))
        return Controls(cameras, actors, self.vehicle_from_camera)

    def of_cameras(self, vehicles: list[int], views: list[int]) -> Controls:
        """Some of the cameras. The vehicles that are left out still drive, as actors."""
        everyone = self.vehicle_boxes()
        left_out = everyone.only([vehicle for vehicle in range(len(everyone)) if vehicle not in vehicles])
        cameras = Cameras(
            self.cameras.world_from_camera[:, :, vehicles][:, :, :, views],
            self.cameras.intrinsics[:, vehicles][:, :, views],
        )
        mounts = None if self.vehicle_from_camera is None else self.vehicle_from_camera[vehicles][:, views]
        return Controls(cameras, left_out.beside(self.actors), mounts)

    def boxes(self) -> Boxes:
        """The vehicles that carry cameras, then the actors."""
        return self.vehicle_boxes().beside(self.actors)

    def vehicle_boxes(self) -> Boxes:
        world_from_camera = self.cameras.world_from_camera[0].double()
        times, vehicles, views = world_from_camera.shape[:3]
        if self.vehicle_from_camera is None:
            # Appendix B.1.3: at the middle of the rig, and facing where the camera that looks ahead does.
            forward = world_from_camera[:, :, front_view(views), :2, 2]
            floor = world_from_camera[..., :3, 3].mean(dim=2)
            floor[..., 2] -= CAMERAS_ABOVE_FLOOR
        else:
            world_from_vehicle = world_from_camera[:, :, 0] @ invert_rigid(self.vehicle_from_camera[:, 0].double())
            forward = world_from_vehicle[..., :2, 0]
            floor = world_from_vehicle[..., :3, 3]
        return Boxes(
            poses=torch.cat([floor, torch.atan2(forward[..., 1:], forward[..., :1])], dim=-1),
            sizes=torch.tensor(VEHICLE_BOX).expand(vehicles, 3),
            kinds=torch.zeros(vehicles, dtype=torch.long),
            colours=torch.full((vehicles, 3), torch.nan),
            present=torch.ones(times, vehicles, dtype=torch.bool),
        )
