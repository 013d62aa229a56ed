"""Flow matching on the wide latent (equations 1, 8 and 9), shared by training, scoring and sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self, cast

import torch
from diffusers.utils.torch_utils import randn_tensor
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from codrive.models.attention import ContextCache
from codrive.models.cameras import Cameras, CameraTransforms
from codrive.models.motion import Motion

Latents = Float[Tensor, "batch vehicle view channel time height width"]


@dataclass(frozen=True)
class Prompt:
    text: Float[Tensor, "token width"]
    glyphs: Float[Tensor, "glyph width"] | None = None  # of the quoted words, if there are any


@dataclass(frozen=True)
class Conditions:
    first: Float[Tensor, "batch vehicle view channel known height width"]  # clean; usually one latent frame
    prompts: Sequence[Prompt]
    cameras: Cameras | CameraTransforms | None = None  # one pose per latent frame
    reprojected: Latents | None = None
    images: Float[Tensor, "batch vehicle token width"] | None = None
    frame_indices: Tensor | None = None  # each latent frame's place in time: [time] or [batch, time]
    context: int = 0  # the first latent frames, which do not attend to the later ones and are not predicted

    @classmethod
    def together(cls, scenes: Sequence[Conditions]) -> Self:
        """Rollouts' conditions, as one batch."""

        def stacked(name: str) -> Any:
            values = list(map(attrgetter(name), scenes))
            return None if values[0] is None else torch.cat(values)

        cameras = Cameras(stacked("cameras.world_from_camera"), stacked("cameras.intrinsics"))
        prompts = [prompt for scene in scenes for prompt in scene.prompts]
        return cls(stacked("first"), prompts, cameras, stacked("reprojected"), stacked("images"))


def widen(latents: Latents) -> Float[Tensor, "batch channel time height wide"]:
    return rearrange(latents, "b n m c t h w -> b c t h (n m w)")


def _padded(rows: list[Tensor | None], like: Tensor) -> tuple[Tensor | None, Bool[Tensor, "batch token"] | None]:
    """The mask stays on the CPU, where reading it does not stall a GPU."""
    if (some := next((row for row in rows if row is not None), None)) is None:
        return None, None
    filled = [(some[:0] if row is None else row).to(like) for row in rows]
    lengths = torch.tensor([len(row) for row in filled])
    return pad_sequence(filled, batch_first=True), torch.arange(int(lengths.max())) < lengths[:, None]


def unpredicted_frames(model: Any, conditions: Conditions) -> int:
    """The first latent frames, for which the model's output means nothing."""
    return max(conditions.context, model.context, conditions.first.shape[4] if model.family.replaces_known else 0)


def velocity(
    model: Any,
    noisy: Latents,
    time: Float[Tensor, " batch *time"],
    conditions: Conditions,
    cache: ContextCache | None = None,
    on_motion: Callable[[Motion], None] | None = None,
) -> Latents:
    vehicles, views = noisy.shape[1:3]
    predicted = _through_model(model, noisy, time, conditions, cache=cache, on_motion=on_motion)
    return rearrange(predicted, "b c t h (n m w) -> b n m c t h w", n=vehicles, m=views)


def motion(model: Any, noisy: Latents, time: Float[Tensor, " batch *time"], conditions: Conditions) -> Motion:
    return _through_model(model, noisy, time, conditions, motion_only=True)


def _through_model(model: Any, noisy: Latents, time: Tensor, conditions: Conditions, **options: Any) -> Tensor:
    vehicles, views = noisy.shape[1:3]
    glyphs, glyph_mask = _padded([prompt.glyphs for prompt in conditions.prompts], noisy)
    reprojected = conditions.reprojected if model.config["reprojection"] else None  # stage 1's model takes none
    context = max(conditions.context, model.context)
    clean = min(context, conditions.first.shape[4])
    noisy = torch.cat([conditions.first[:, :, :, :, :clean].to(noisy), noisy[:, :, :, :, clean:]], dim=4)
    (output,) = model(
        *model.family.model_input(widen(noisy), widen(conditions.first), 1000 * time.to(noisy.dtype)),
        *_padded([prompt.text for prompt in conditions.prompts], noisy),
        encoder_hidden_states_2=glyphs,
        encoder_attention_mask_2=glyph_mask,
        image_embeds=conditions.images,
        cameras=conditions.cameras,
        reprojected=None if reprojected is None else widen(reprojected),
        vehicles=vehicles,
        views=views,
        frame_indices=conditions.frame_indices,
        context=context,
        return_dict=False,
        **options,
    )
    return cast(Tensor, output)


def flow_times(quantile: Tensor, shift: float) -> Tensor:
    """The backbone's training distribution: logit-normal, then shifted toward noise."""
    time = torch.special.ndtri(quantile).sigmoid()
    return torch.as_tensor(shift * time / (1 + (shift - 1) * time))


def white_noise(like: Latents, frames: int, generator: torch.Generator | None) -> Latents:
    return cast(Tensor, randn_tensor((*like.shape[:4], frames, *like.shape[5:]), generator, like.device))


def noised(latents: Latents, noise: Latents, time: Float[Tensor, " batch *time"]) -> Latents:
    return torch.lerp(latents, noise, time.view(len(time), 1, 1, 1, -1, 1, 1))  # equation 8


def flow_error(
    model: Any,
    latents: Latents,
    noise: Latents,
    time: Float[Tensor, " batch *time"],
    conditions: Conditions,
    on_motion: Callable[[Motion], None] | None = None,
) -> Latents:
    """Of the velocity, in the frames that the model predicts."""
    noisy = noised(latents, noise, time)
    error = velocity(model, noisy, time, conditions, None, on_motion).float() - (noise - latents)  # equation 9
    return error[:, :, :, :, unpredicted_frames(model, conditions) :]


def flow_loss(
    model: Any, latents: Latents, noise: Latents, time: Float[Tensor, " batch *time"], conditions: Conditions
) -> Float[Tensor, " batch"]:
    return flow_error(model, latents, noise, time, conditions).square().flatten(1).mean(dim=1)
