"""The reprojection's depth network. It learns from the simulator's exact depth, and from real video with poses.

In real video the right depth is the one under which a frame's pixels are found again in the frames around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.cameras import invert_rigid
from codrive.models.depth import DepthNet, metres, pixel_rays
from codrive.models.encoders import to_pixels
from codrive.models.precision import fast_autocast
from codrive.models.viewpoints import transform
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.fit.depth import BATCH, examples_of, optimise, simulated_training_clips
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.params.data import Encoders

FRAMES = 17  # of a real clip
FARTHEST_PARTNER = 6  # frames before or after
PHOTOMETRIC_WEIGHT = 3.0
SMOOTHNESS_WEIGHT = 0.03


def real_training_clips(count: int, posed: bool = False) -> list[Clip]:
    rows = [row for row in read_manifest(layout.REAL_CLIPS).to_pylist() if row["split"] == "train"]
    # Multi-vehicle sources may be the benchmark's, which no fitted part may see.
    rows = [row for row in rows if row["vehicles"] == 1 and (not posed or (row["posed"] and not row["still"]))]
    return [read_clip(layout.REAL_CLIPS, rows[index]) for index in random_stream("fit").permutation(len(rows))[:count]]


@dataclass(frozen=True)
class PosedVideos:
    images: Float[Tensor, "video time 3 height width"]
    first_from_camera: Float[Tensor, "video time 4 4"]
    intrinsics: Float[Tensor, "video 3 3"]

    @classmethod
    def of(cls, clips: Sequence[Clip], size: tuple[int, int]) -> Self:
        length = min(FRAMES, *(clip.meta.frames for clip in clips))
        images = []
        poses = []
        intrinsics = []
        for clip in clips:
            cameras = clip_cameras(clip)
            pixels = to_pixels(clip.frames()[:, :, :length]).flatten(0, 1)
            images.append(F.interpolate(pixels, (length, *size), mode="area").transpose(1, 2).half())
            world_from_camera = cameras.world_from_camera[0, :length].flatten(1, 2).transpose(0, 1)
            poses.append((invert_rigid(world_from_camera[:, :1]) @ world_from_camera).float())
            intrinsics.append(cameras.intrinsics.flatten(0, 2).float())
        return cls(torch.cat(images), torch.cat(poses), torch.cat(intrinsics))

    def drawn(self, count: int, device: str) -> Self:
        """Videos of three frames: one, an earlier partner and a later one. They are mirrored half of the time."""
        length = self.images.shape[1]
        videos = torch.randint(len(self.images), (count, 1))
        middle = torch.randint(1, length - 1, (count, 1))
        gap = torch.randint(1, FARTHEST_PARTNER + 1, (count, 1))
        times = (middle + gap * torch.tensor([0, -1, 1])).clamp(0, length - 1)
        images = self.images[videos, times].float()
        poses = self.first_from_camera[videos, times]
        intrinsics = self.intrinsics[videos[:, 0]]
        if torch.rand(()) < 0.5:
            mirror = torch.tensor([-1.0, 1, 1, 1]).diag()
            images = images.flip(-1)
            poses = mirror @ poses @ mirror
            intrinsics[:, 0, 2] = 1 - intrinsics[:, 0, 2]
        return type(self)(images.to(device), poses.to(device), intrinsics.to(device))

    def photometric_loss(self, depth: Float[Tensor, "video height width"]) -> Tensor:
        """`depth` is that of each video's frame 0."""
        count, height, width = depth.shape
        points = pixel_rays(self.intrinsics, height, width) * depth.flatten(1)[:, None]
        partner_from_camera = invert_rigid(self.first_from_camera[:, 1:]) @ self.first_from_camera[:, :1]
        projected = self.intrinsics[:, None] @ transform(partner_from_camera, points[:, None])
        grid = 2 * projected[:, :, :2] / projected[:, :, 2:].clamp(min=0.1) - 1
        grid = grid.mT.reshape(2 * count, height, width, 2)
        outside = (grid.abs().amax(dim=-1) > 1).view(count, 2, height, width)

        loss = depth.new_zeros(())
        for blur in (1, 3):  # blurred images pull from further away
            images = F.avg_pool2d(self.images.flatten(1, 2), blur, 1, blur // 2, count_include_pad=False)
            own, partners = images.view_as(self.images).tensor_split([1], dim=1)
            found = F.grid_sample(partners.flatten(0, 1), grid, padding_mode="border", align_corners=False)
            errors = F.avg_pool2d((found.view_as(partners) - own).abs().mean(dim=2), 3, 1, 1)
            # A spot that one partner cannot see is judged by the other.
            loss = loss + errors.masked_fill(outside, 1.0).amin(dim=1).mean() / 2
        log_depth = depth.log()
        return loss + SMOOTHNESS_WEIGHT * (log_depth.diff(dim=1).abs().mean() + log_depth.diff(dim=2).abs().mean())


def fit_reprojection_depth(start: DepthNet | None, settings: Encoders, device: str) -> DepthNet:
    torch.manual_seed(0)
    simulated = examples_of(simulated_training_clips(settings.fit_clips))
    height, width = simulated.images.shape[-2:]
    network: DepthNet = (start or DepthNet(height, width, settings.depth_channels)).to(device).train()
    real_clips = real_training_clips(settings.fit_clips, posed=True)
    real = PosedVideos.of(real_clips, (height, width)) if real_clips else None

    def losses() -> tuple[Tensor, str]:
        batch = simulated.drawn(BATCH)
        images = batch.images.to(device)
        intrinsics = batch.intrinsics.to(device).float()
        videos = real and real.drawn(BATCH, device)
        if videos:
            images = torch.cat([images, videos.images[:, 0]])
            intrinsics = torch.cat([intrinsics, videos.intrinsics])
        with fast_autocast(device):
            maps = network.features(_retoned(images), intrinsics)
        depth = metres(maps[:, 0])
        error = (depth[:BATCH] / batch.depth.to(device)).log().abs().mean()
        photometric = PHOTOMETRIC_WEIGHT * videos.photometric_loss(depth[BATCH:]) if videos else 0
        return error + photometric, f"depth error {error.item():.0%}"

    return optimise(network, losses, settings.depth_steps, "Fitting depth")


def _retoned(images: Float[Tensor, "image 3 height width"]) -> Tensor:
    """Half of them get another camera's colours and blotches of light, so that depth is not read off a town's paint."""
    count = len(images)

    def change(spread: float, *shape: int) -> Tensor:
        changed = torch.arange(count).view(-1, 1, 1, 1) % 2
        return (spread * changed * torch.randn(count, *shape)).to(images)

    grey = images.mean(dim=1, keepdim=True)
    light = F.interpolate(change(0.2, 1, 6, 10), images.shape[2:], mode="bilinear")
    coloured = grey + (1 + change(0.6, 1, 1, 1)).clamp(min=0) * (images - grey) + change(0.05, 3, 1, 1)
    return (change(0.3, 1, 1, 1).exp() * (coloured + light * (grey + 1)) + change(0.15, 1, 1, 1)).clamp(-1, 1)
