"""Fitting the depth network on the simulator's exact depth."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.depth import FARTHEST, DepthNet
from codrive.pipeline.progress import Progress

BATCH, LEARNING_RATE = 8, 1e-2
HEIGHT = 48  # at most; the network's field of view is sized for it


def shrunk(images: Float[Tensor, "image channel height width"], mode: str) -> Tensor:
    height, width = images.shape[-2:]
    return (
        F.interpolate(images, (HEIGHT, 2 * round(HEIGHT * width / height / 2)), mode=mode)
        if height > HEIGHT
        else images
    )


def fit_depth(
    images: Float[Tensor, "image 3 height width"],
    depth: Float[Tensor, "image height width"],
    intrinsics: Float[Tensor, "image 3 3"],
    channels: int,
    steps: int,
    device: str,
) -> DepthNet:
    torch.manual_seed(0)
    network: DepthNet = DepthNet(*images.shape[-2:], channels).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    with Progress("Fitting depth", steps) as progress:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1) / steps, 1.1 * (1 - step / steps))
            chosen = torch.randint(len(images), (BATCH,))
            mirrored = [-1] if step % 2 else []  # the principal point is central, so the rays stay right
            predicted = network(images[chosen].flip(mirrored).to(device), intrinsics[chosen])
            loss = (predicted / depth[chosen].flip(mirrored).clamp(max=FARTHEST).to(device)).log().abs().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            progress.advance(f"error {loss.item():.0%}")
    return network.eval().cpu()
