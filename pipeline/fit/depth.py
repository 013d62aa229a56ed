"""Fitting a small network on the simulator's exact depth, and on its boxes if it is to find vehicles too."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from codrive.models.depth import FARTHEST, DepthNet, metres
from codrive.models.detector import MAPS, detection_loss
from codrive.models.encoders import to_pixels
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.core.progress import Progress
from codrive.pipeline.model_io.latents import clip_cameras

BATCH = 8
LEARNING_RATE = 1e-2
HEIGHT = 48  # at most; the network's field of view is sized for it


@dataclass(frozen=True)
class Examples:
    images: Float[Tensor, "image 3 height width"]
    depth: Float[Tensor, "image height width"]
    boxes: Float[Tensor, "image actor xyxy"]
    intrinsics: Float[Tensor, "image 3 3"]


def examples_of(clips: Sequence[Clip]) -> Examples:
    images = []
    depths = []
    boxes = []
    intrinsics = []
    for clip in clips:
        if (truth := clip.truth) is None:
            continue
        scale = min(1, HEIGHT / clip.meta.height)
        size = round(scale * clip.meta.height), 2 * round(scale * clip.meta.width / 2)
        images.append(
            F.interpolate(to_pixels(clip.frames()[:, :, truth.frames]).movedim(3, 2).flatten(0, 2), size, mode="area")
        )
        depths.append(
            F.interpolate(torch.from_numpy(truth.depth).flatten(0, 2)[:, None], size, mode="nearest-exact")[:, 0]
        )
        found = (
            torch.full((len(images[-1]), 1, 4), torch.nan)
            if truth.boxes is None
            else torch.from_numpy(truth.boxes).flatten(0, 2)
        )
        boxes += list(scale * found)
        intrinsics.append(clip_cameras(clip).intrinsics.flatten(0, 2).repeat_interleave(len(truth.frames), dim=0))
    padded = pad_sequence(boxes, batch_first=True, padding_value=torch.nan)
    return Examples(torch.cat(images), torch.cat(depths).clamp(max=FARTHEST), padded, torch.cat(intrinsics))


def fit_network(examples: Examples, channels: int, steps: int, detects: bool, device: str) -> DepthNet:
    torch.manual_seed(int(detects))
    height, width = examples.images.shape[-2:]
    network: DepthNet = DepthNet(height, width, channels, MAPS if detects else 1).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    with Progress("Fitting depth and vehicles" if detects else "Fitting depth", steps) as progress:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1) / steps, 1.1 * (1 - step / steps))
            chosen = torch.randint(len(examples.images), (BATCH,))
            images, depth, boxes, intrinsics = (values[chosen].to(device) for values in vars(examples).values())
            if step % 2:  # the principal point is central, so the rays stay right in a mirror
                images = images.flip(-1)
                depth = depth.flip(-1)
                boxes[..., [0, 2]] = width - boxes[..., [2, 0]]
            maps = network.features(images, intrinsics)
            error = (metres(maps[:, 0]) / depth).log().abs()
            loss = error.mean()
            if detects:
                finding, on_vehicles = detection_loss(maps, boxes)
                loss = loss + 0.1 * finding + 0.1 * (error * on_vehicles).sum() / BATCH
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            progress.advance(f"depth error {error.mean().item():.0%}")
    network.eval().cpu()
    return network
