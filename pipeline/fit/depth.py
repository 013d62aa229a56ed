"""Fitting a small network on the simulator's exact depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from codrive.models.depth import FARTHEST, DepthNet
from codrive.models.encoders import to_pixels
from codrive.pipeline.clips.format import Clip, Truth
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import Progress
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.evaluate.perceiver import boxed_are_vehicles
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.params.root import SIMULATED
from codrive.pipeline.train.muon import Muon

BATCH = 8
LEARNING_RATE = 2e-2
HEIGHT = 48  # at most; the network's field of view is sized for it
MOST_BOXES = 8  # of an image, the largest first


@dataclass(frozen=True)
class Examples:
    images: Float[Tensor, "image 3 height width"]
    depth: Float[Tensor, "image height width"]
    intrinsics: Float[Tensor, "image 3 3"]
    boxes: Float[Tensor, "image actor xyxy"]  # NaN where an image has fewer
    are_vehicles: Bool[Tensor, "image actor"]

    def drawn(self, count: int) -> Self:
        """A random batch, which is mirrored half of the time."""
        chosen = torch.randint(len(self.images), (count,))
        images, depth, intrinsics, boxes, are_vehicles = (values[chosen] for values in vars(self).values())
        if torch.rand(()) < 0.5:
            images = images.flip(-1)
            depth = depth.flip(-1)
            intrinsics[:, 0, 2] = 1 - intrinsics[:, 0, 2]
            boxes[..., [0, 2]] = images.shape[-1] - boxes[..., [2, 0]]
        return type(self)(images, depth, intrinsics, boxes, are_vehicles)


def simulated_training_clips(count: int) -> list[Clip]:
    folders = [layout.SIMULATED_CLIPS / source for source in SIMULATED]
    rows = [(folder, row) for folder in folders for row in read_manifest(folder).to_pylist()]
    return [read_clip(*rows[index]) for index in random_stream("fit").permutation(len(rows))[:count]]


def examples_of(clips: Sequence[Clip]) -> Examples:
    parts = [vars(_examples_in(clip, clip.truth)).values() for clip in clips if clip.truth]
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


def _examples_in(clip: Clip, truth: Truth) -> Examples:
    scale = min(1, HEIGHT / clip.meta.height)
    size = round(scale * clip.meta.height), 2 * round(scale * clip.meta.width / 2)
    images = to_pixels(clip.frames()[:, :, truth.frames]).movedim(3, 2).flatten(0, 2)
    depth = torch.from_numpy(truth.depth).flatten(0, 2)[:, None].clamp(max=FARTHEST)
    boxes, are_vehicles = _largest_boxes(clip, truth, len(images))
    return Examples(
        F.interpolate(images, size, mode="area"),
        F.interpolate(depth, size, mode="nearest-exact")[:, 0],
        clip_cameras(clip).intrinsics.flatten(0, 2).repeat_interleave(len(truth.frames), dim=0),
        scale * boxes,
        are_vehicles,
    )


def _largest_boxes(clip: Clip, truth: Truth, images: int) -> tuple[Tensor, Tensor]:
    boxes = torch.full((images, MOST_BOXES, 4), torch.nan)
    are_vehicles = torch.ones(MOST_BOXES, dtype=torch.bool)
    if truth.boxes is not None:
        boxes = torch.cat([torch.from_numpy(truth.boxes).flatten(0, 2).float(), boxes], dim=1)
        are_vehicles = torch.cat([torch.from_numpy(boxed_are_vehicles(clip, truth.boxes.shape[3])), are_vehicles])
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1).nan_to_num(0)
    largest = areas.argsort(dim=1, descending=True, stable=True)[:, :MOST_BOXES]
    return boxes.take_along_dim(largest[..., None], dim=1), are_vehicles[largest]


def optimise(network: DepthNet, losses: Callable[[], tuple[Tensor, str]], steps: int, title: str) -> DepthNet:
    """`losses` gives a new batch's loss, and a note for the line of progress."""
    hidden = {weight for weight in network.parameters() if weight.ndim > 1} - {network.head.weight}
    optimizers = [
        torch.optim.AdamW([weight for weight in network.parameters() if weight not in hidden], fused=True),
        Muon([weight for weight in network.parameters() if weight in hidden], 0.01, momentum=0.9),
    ]
    with Progress(title, steps) as progress:
        for step in range(steps):
            loss, note = losses()
            loss.backward()
            share = min(10 * (step + 1) / steps, 1.1 * (1 - step / steps))
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * share
                optimizer.step()
                optimizer.zero_grad()
            progress.advance(note)
    network.eval().cpu()
    return network
