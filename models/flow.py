"""Flow matching on the wide latent (equations 1, 8 and 9), shared by training, scoring and sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from codrive.models.cameras import Cameras, CameraTransforms

Latents = Float[Tensor, "batch vehicle view channel time height width"]


@dataclass(frozen=True)
class Prompt:
    text: Float[Tensor, "token width"]
    glyphs: Float[Tensor, "glyph width"] | None = None  # of the quoted words, if there are any


@dataclass(frozen=True)
class Conditions:
    first: Float[Tensor, "batch vehicle view channel 1 height width"]
    prompts: Sequence[Prompt]
    cameras: Cameras | CameraTransforms | None = None  # one pose per latent frame
    reprojected: Latents | None = None
    images: Float[Tensor, "batch vehicle token width"] | None = None


def widen(latents: Latents) -> Float[Tensor, "batch channel time height wide"]:
    return rearrange(latents, "b n m c t h w -> b c t h (n m w)")


def _padded(rows: list[Tensor | None], like: Tensor) -> tuple[Tensor | None, Bool[Tensor, "batch token"] | None]:
    """The mask stays on the CPU, where reading it does not stall a GPU."""
    if (some := next((row for row in rows if row is not None), None)) is None:
        return None, None
    filled = [(some[:0] if row is None else row).to(like) for row in rows]
    lengths = torch.tensor([len(row) for row in filled])
    return pad_sequence(filled, batch_first=True), torch.arange(int(lengths.max())) < lengths[:, None]


def velocity(model: nn.Module, noisy: Latents, time: Float[Tensor, " batch"], conditions: Conditions) -> Latents:
    """The backbone's image-to-video input is the noisy latent, the first frame's latent, and a mask that marks it."""
    vehicles, views, channels = noisy.shape[1:4]
    known = noisy.new_zeros(*noisy.shape[:3], channels + 1, *noisy.shape[4:])
    known[:, :, :, :channels, :1] = conditions.first
    known[:, :, :, channels, 0] = 1
    glyphs, glyph_mask = _padded([prompt.glyphs for prompt in conditions.prompts], noisy)
    predicted = model(
        widen(torch.cat([noisy, known], dim=3)),
        1000 * time.to(noisy.dtype),
        *_padded([prompt.text for prompt in conditions.prompts], noisy),
        encoder_hidden_states_2=glyphs,
        encoder_attention_mask_2=glyph_mask,
        image_embeds=conditions.images,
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
