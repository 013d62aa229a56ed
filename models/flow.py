"""Flow matching on the wide latent (equations 1, 8 and 9), shared by training, scoring and sampling."""

from dataclasses import dataclass
from typing import cast

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn

from codrive.models.cameras import Cameras, CameraTransforms

Latents = Float[Tensor, "batch vehicle view channel time height width"]


@dataclass(frozen=True)
class Conditions:
    first: Float[Tensor, "batch vehicle view channel 1 height width"]
    text: Float[Tensor, "batch token width"]
    text_mask: Bool[Tensor, "batch token"]
    cameras: Cameras | CameraTransforms | None = None  # one pose per latent frame
    reprojected: Latents | None = None


def widen(latents: Latents) -> Float[Tensor, "batch channel time height wide"]:
    return rearrange(latents, "b n m c t h w -> b c t h (n m w)")


def velocity(model: nn.Module, noisy: Latents, time: Float[Tensor, " batch"], conditions: Conditions) -> Latents:
    """The backbone's image-to-video input is the noisy latent, the first frame's latent, and a mask that marks it."""
    vehicles, views, channels = noisy.shape[1:4]
    known = noisy.new_zeros(*noisy.shape[:3], channels + 1, *noisy.shape[4:])
    known[:, :, :, :channels, :1], known[:, :, :, channels, 0] = conditions.first, 1
    predicted = model(
        widen(torch.cat([noisy, known], dim=3)),
        1000 * time.to(noisy.dtype),
        conditions.text,
        conditions.text_mask,
        cameras=conditions.cameras,
        reprojected=None if conditions.reprojected is None else widen(conditions.reprojected),
        vehicles=vehicles,
        views=views,
        return_dict=False,
    )[0]
    return cast(Tensor, rearrange(predicted, "b c t h (n m w) -> b n m c t h w", n=vehicles, m=views))


def flow_times(quantile: Tensor, shift: float) -> Tensor:
    """The backbone's training distribution: logit-normal, then shifted toward noise."""
    time = torch.special.ndtri(quantile).sigmoid()
    return torch.as_tensor(shift * time / (1 + (shift - 1) * time))


def flow_loss(
    model: nn.Module, latents: Latents, noise: Latents, time: Float[Tensor, " batch"], conditions: Conditions
) -> Float[Tensor, " batch"]:
    noisy = torch.lerp(latents, noise, time.view(-1, 1, 1, 1, 1, 1, 1))
    return (velocity(model, noisy, time, conditions).float() - (noise - latents)).square().flatten(1).mean(dim=1)
