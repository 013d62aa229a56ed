"""Single images' cameras, each with the boxes as they stand at its time, and the rays that hit those boxes."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from codrive.models.cameras import invert_rigid
from codrive.models.controls import Controls, Indices
from codrive.models.depth import pixel_rays


def transform(a_from_b: Float[Tensor, "*shape row 4"], points: Float[Tensor, "*shape 3 point"]) -> Tensor:
    return a_from_b[..., :3, :3] @ points + a_from_b[..., :3, 3:]


@dataclass(frozen=True)
class Viewpoints:
    world_from_camera: Float[Tensor, "image 4 4"]
    intrinsics: Float[Tensor, "image 3 3"]
    carrier: Int[Tensor, " image"]  # the box that the camera rides on
    world_from_box: Float[Tensor, "image box 4 4"]
    present: Bool[Tensor, "image box"]

    @classmethod
    def of(cls, controls: Controls) -> Self:
        """In the order of time, vehicle and view."""
        poses = controls.cameras.world_from_camera[0].double()
        times, vehicles, views = poses.shape[:3]
        boxes = controls.boxes()
        return cls(
            poses.flatten(0, 2),
            controls.cameras.intrinsics[0].double().flatten(0, 1).repeat(times, 1, 1),
            torch.arange(vehicles).repeat_interleave(views).repeat(times),
            boxes.world_from_box().repeat_interleave(vehicles * views, dim=0),
            boxes.present.repeat_interleave(vehicles * views, dim=0),
        )

    def __len__(self) -> int:
        return len(self.carrier)

    def __getitem__(self, images: Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[images] for field in fields(self)))

    def then(self, others: Self) -> Self:
        return type(self)(*(torch.cat([getattr(self, f.name), getattr(others, f.name)]) for f in fields(self)))

    def around(self, origin: Float[Tensor, "3"], device: torch.device) -> Self:
        """In float32 on the device. Map coordinates reach 1e6 m, so the origin is moved first."""

        def moved(world_from_thing: Tensor) -> Tensor:
            nearby = world_from_thing.clone()
            nearby[..., :3, 3] -= origin
            return nearby.to(device, torch.float32)

        return replace(
            self,
            world_from_camera=moved(self.world_from_camera),
            intrinsics=self.intrinsics.to(device, torch.float32),
            carrier=self.carrier.to(device),
            world_from_box=moved(self.world_from_box),
            present=self.present.to(device),
        )

    @property
    def eyes(self) -> Float[Tensor, "image 3 1"]:
        return self.world_from_camera[:, :3, 3:]

    def image_from_world(self) -> Float[Tensor, "image 3 4"]:
        return self.intrinsics @ invert_rigid(self.world_from_camera)[:, :3]

    def rays(self, height: int, width: int) -> Float[Tensor, "image 3 pixel"]:
        """In the world, for one metre of depth."""
        return self.world_from_camera[:, :3, :3] @ pixel_rays(self.intrinsics, height, width)

    def hit_boxes(
        self, rays: Float[Tensor, "image 3 pixel"], half_sizes: Float[Tensor, "box 3"]
    ) -> tuple[Float[Tensor, "image pixel"], Int[Tensor, "image pixel"]]:
        """The depth at which each ray enters a box, or infinity, and which box that is."""
        image, box = self._boxes_in_view(half_sizes).nonzero().unbind(dim=1)
        box_from_world = invert_rigid(self.world_from_box[image, box])
        per_metre = 1 / (box_from_world[:, :3, :3] @ rays[image])
        middle = -transform(box_from_world, self.eyes[image]) * per_metre
        half = half_sizes[box, :, None] * per_metre.abs()
        enter = (middle - half).amax(dim=1)
        leave = (middle + half).amin(dim=1)
        enter = torch.where((enter < leave) & (enter > 0), enter, torch.inf)

        rows = image[:, None].expand_as(enter)
        depth = torch.full_like(rays[:, 0], torch.inf).scatter_reduce_(0, rows, enter, "amin")
        nearest = (enter == depth[image]) * box[:, None]
        return depth, torch.zeros_like(depth, dtype=torch.long).scatter_reduce_(0, rows, nearest, "amax")

    def _boxes_in_view(self, half_sizes: Float[Tensor, "box 3"]) -> Bool[Tensor, "image box"]:
        """By their bounding spheres, against the planes through the image's left and right edges."""
        across, _, ahead = self.image_from_world().unbind(dim=1)
        planes = torch.stack([across, ahead - across], dim=1)
        inside = planes @ self.world_from_box[..., 3].mT / planes[..., :3].norm(dim=-1, keepdim=True)
        is_other = torch.arange(len(half_sizes), device=half_sizes.device) != self.carrier[:, None]
        in_view: Tensor = inside.amin(dim=1) > -half_sizes.norm(dim=1)
        return in_view & self.present & is_other
