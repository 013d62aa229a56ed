"""The frames that have been seen, with their depth and cameras: what a reprojection is made from."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from codrive.models.controls import Controls
from codrive.models.depth import FARTHEST
from codrive.models.viewpoints import Viewpoints, transform

NEAREST = 0.5  # metres
MASK_MARGIN = 0.35  # metres around a box in which pixels may show its road user
DEPTH_SLACK = 1.5  # a box counts as in front up to this many times the estimated depth
GENERATED_DOUBT = 1.5  # given frames count for more, so that errors are not copied from step to step
LEAST_PAINT = 1e-3  # weight of the pixels from which a road user's colour counts as seen
KEYFRAMES = 24  # remembered for each camera, beside its latest frame
KEYFRAME_METRES = 4.0
KEYFRAME_COSINE = 0.94  # a turn of 20 degrees


@dataclass(frozen=True)
class Memory:
    """Nothing in it is ever changed in place, so that copies of a rollout can share it."""

    viewpoints: Viewpoints
    layers: Float[Tensor, "source colour_logdepth_onbox height width"]
    camera: Int[Tensor, " source"]  # counted across vehicles and views
    doubt: Float[Tensor, " source"]
    camera_heights: Float[Tensor, " camera"]
    road_colour: Float[Tensor, "3"]
    row_colours: Float[Tensor, "camera 3 height"]  # of the first frames
    paint_sums: Float[Tensor, "box rgb_weight"]

    @classmethod
    def of(
        cls,
        frames: Float[Tensor, "camera 3 height width"],
        depth: Float[Tensor, "camera height width"],
        controls: Controls,
    ) -> Self:
        """One frame of every camera, at the one time in `controls`."""
        height, width = frames.shape[2:]
        viewpoints = Viewpoints.of(controls)
        local = viewpoints.around(viewpoints.eyes[0, :, 0], frames.device)
        rays = local.rays(height, width)
        half_sizes = controls.boxes().sizes.to(frames) / 2
        depth = depth.clamp(NEAREST, FARTHEST)
        near_box, _ = local.hit_boxes(rays, half_sizes + MASK_MARGIN)
        on_box = (near_box.view_as(depth) < DEPTH_SLACK * depth).to(frames)
        layers = torch.cat([frames, depth.log()[:, None], on_box[:, None]], dim=1)

        road = slice(-height // 6, None)
        if controls.vehicle_from_camera is None:
            below = -(rays[:, 2].view_as(depth) * depth)[:, road]
            camera_heights = below.median().expand(len(frames))
        else:
            camera_heights = controls.vehicle_from_camera[..., 2, 3].flatten().to(frames)
        road_colour = frames[:, :, road].movedim(1, 0).flatten(1).median(dim=1).values

        box_depth, box = local.hit_boxes(rays, half_sizes)
        colours = frames.movedim(1, -1).flatten(0, 2)
        # Paint is more vivid than glass or road.
        weights = (colours.amax(dim=1) - colours.amin(dim=1) + 0.05) ** 3
        weights = (weights * (box_depth.flatten() < DEPTH_SLACK * depth.flatten()))[:, None]
        paint_sums = frames.new_zeros(len(half_sizes), 4)
        paint_sums.index_add_(0, box.flatten(), torch.cat([weights * colours, weights], dim=1))
        return cls(
            viewpoints,
            layers,
            torch.arange(len(frames)),
            torch.zeros(len(frames)),
            camera_heights.clamp(min=NEAREST),
            road_colour,
            frames.median(dim=3).values,
            paint_sums,
        )

    def with_colours(self, colours: Float[Tensor, "vehicle rgb"]) -> Self:
        """For the camera vehicles that no frame has shown. The colours are from 0 to 1, or NaN if unknown."""
        sums = self.paint_sums[: len(colours)]
        told = F.pad(2 * colours.to(sums) - 1, (0, 1), value=1.0)
        sums = torch.where((sums[:, 3:] > LEAST_PAINT) | told[:, :1].isnan(), sums, told)
        return replace(self, paint_sums=torch.cat([sums, self.paint_sums[len(colours) :]]))

    def with_latest(self, latest: Memory) -> Self:
        """Each camera's last frame stays as a keyframe only if it is far enough from the one before."""
        kept: list[int] = []
        poses = self.viewpoints.world_from_camera
        for camera in latest.camera.tolist():
            own = (self.camera == camera).nonzero()[:, 0].tolist()
            if len(own) > 1 and _nearly_the_same(poses[own[-1]], poses[own[-2]]):
                own.pop()
            kept += own[-KEYFRAMES:]
        return replace(
            self,
            viewpoints=self.viewpoints[kept].then(latest.viewpoints),
            layers=torch.cat([self.layers[kept], latest.layers]),
            camera=torch.cat([self.camera[kept], latest.camera]),
            doubt=torch.cat([self.doubt[kept], latest.doubt + GENERATED_DOUBT]),
            # A road user keeps the colour in which it was first seen.
            paint_sums=torch.where(self.paint_sums[:, 3:] > LEAST_PAINT, self.paint_sums, latest.paint_sums),
        )

    def best_sources(self, targets: Viewpoints, count: int | None) -> Int[Tensor, "image source"]:
        """For each image, the `count` frames that together show most of its view, and most sharply."""
        if count is None or count >= len(self.camera):
            return torch.arange(len(self.camera)).expand(len(targets), -1)
        origin = targets.eyes[0, :, 0]
        targets = targets.around(origin, origin.device)
        sources = self.viewpoints.around(origin, origin.device)
        depths = torch.tensor([6.0, 14.0, 35.0])
        rays = targets.rays(1, 5)
        probes = (targets.eyes[..., None] + rays[..., None] * depths).flatten(2)
        across, _, depth = transform(sources.image_from_world(), probes[:, None]).unbind(dim=2)
        in_view = (across > 0) & (across < depth) & (depth > NEAREST)
        sharpness = (depths.repeat(5) / depth).clamp(max=1)
        # From the other side a place shows other surfaces.
        alike = 1.5 + targets.world_from_camera[:, :3, 2] @ sources.world_from_camera[:, :3, 2].T
        quality = torch.where(in_view, sharpness * (alike * (-self.doubt / 2).exp())[..., None], 0)

        images = torch.arange(len(targets))
        covered = torch.zeros_like(quality[:, 0])
        taken = torch.zeros_like(alike, dtype=torch.bool)
        chosen = []
        for _ in range(count):
            gain = ((quality - covered[:, None]).clamp(min=0) + 0.1 * quality).sum(dim=2)
            chosen.append(gain.masked_fill(taken, -1).argmax(dim=1))
            taken[images, chosen[-1]] = True
            covered = covered.maximum(quality[images, chosen[-1]])
        return torch.stack(chosen, dim=1)


def _nearly_the_same(a: Float[Tensor, "4 4"], b: Float[Tensor, "4 4"]) -> bool:
    return bool((a[:3, 3] - b[:3, 3]).norm() < KEYFRAME_METRES and a[:3, 2] @ b[:3, 2] > KEYFRAME_COSINE)
