"""The backbone interface: all that differs between families of denoisers.

A family owns its modules, the embedding of its inputs, its blocks and its output. `CoDriveTransformer` does the
cameras, RoPE, the loop over the blocks and the cache, and `AttentionPlan` does the attention.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Real
from torch import Tensor, nn

from codrive.models.catalogue import TextPath
from codrive.models.motion import MOTION_CHANNELS, Motion

Wide = Float[Tensor, "batch channel time height wide"]  # every view side by side (equation 1)
Tokens = Float[Tensor, "rig time token width"]  # a rig is one vehicle of one sample; tokens run by view, row, column
TimeEmbedding = Float[Tensor, "rig #time 1 feature"]  # broadcasts against `Tokens`
View = Float[Tensor, "1 channel time height width"]


@dataclass(frozen=True)
class TokenGrid:
    """How a wide latent splits into tokens."""

    vehicles: int
    views: int
    rows: int  # of tokens in one view
    columns: int

    @property
    def axes(self) -> dict[str, int]:
        return {"n": self.vehicles, "m": self.views, "h": self.rows, "w": self.columns}

    def tokens(self, features: Float[Tensor, "batch width time row wide_column"]) -> Tokens:
        # Ordered by image, not as in equation 16: attention ignores the order, and images stay contiguous.
        return rearrange(features, "b c t h (n m w) -> (b n) t (m h w) c", **self.axes).contiguous()

    def for_rigs(self, features: Float[Tensor, "batch time feature"]) -> TimeEmbedding:
        return features.repeat_interleave(self.vehicles, dim=0)[:, :, None]


@dataclass(frozen=True)
class DenoiserInputs:
    """One call's inputs. In causal mode they may hold only the frames after the context."""

    grid: TokenGrid
    latents: Wide  # from `Family.model_input`
    timestep: Float[Tensor, " batch #time"]  # from 0, clean, to 1000
    reprojected: Wide | None
    text: Float[Tensor, "batch token width"]
    text_mask: Tensor | None
    extras: Mapping[str, Any]  # the family's own stock arguments, such as `image_embeds`
    context: int  # how many of these frames are the context
    places: Real[Tensor, "#batch time"]  # each latent frame's place in time

    def after_context(self) -> Self:
        later = slice(self.context, None)
        return replace(
            self,
            latents=self.latents[:, :, later],
            timestep=self.timestep[:, later],
            reprojected=None if self.reprojected is None else self.reprojected[:, :, later],
            context=0,
            places=self.places[:, later],
        )


@dataclass(frozen=True)
class ConditionTokens:
    tokens: Tensor | None = None  # goes from block to block
    lengths: tuple[int, ...] = ()  # real tokens of each rig, if they join the video's attention; they come first


class Family(ABC):
    """Holds no weights: its methods take the `CoDriveTransformer` to which it added its modules.

    A block is called as `block(video, conditions, time, plan)` and returns `video, conditions`. It attends with
    `plan.attend`. If `model.has_cameras`, it adds that call's `camera` through a zeroed module named `to_camera_out`.
    If `model.config["reprojection"]`, a zeroed `reprojection_embedder` takes `model.reprojected_channels` channels.
    """

    blocks: ClassVar[str] = "blocks"  # the name of the model's list of blocks
    adapted: ClassVar[str] = ""  # a pattern for the linear layers that LoRA adapts
    seldom_used: ClassVar[tuple[str, ...]] = ()  # modules that some samples do not reach, and that stay frozen
    extra_arguments: ClassVar[tuple[str, ...]] = ()  # what `DenoiserInputs.extras` may hold
    replaces_known: ClassVar[bool] = False  # whether known frames stand in for noisy ones, and so are not predicted
    context: ClassVar[int] = 0  # latent frames that are a clean context even in a model that is not causal
    text_path: ClassVar[TextPath] = "none"  # for counting a block's arithmetic
    stock_classes: ClassVar[tuple[type, ...]] = ()  # diffusers' denoiser, VAE and pipeline

    heads: int
    head_width: int
    mlp_ratio: float = 4.0
    channels: int  # of a latent
    patch: tuple[int, int, int] = (1, 1, 1)  # latents to a token, in time, height and width
    rope_axes: tuple[int, int, int]  # a head's channels for time, height and width
    rope_theta: float

    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` is the saved model's `backbone`. A subclass sets the sizes above from it."""
        self.config = config

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @abstractmethod
    def add_modules(self, model: Any) -> None: ...

    def initialise(self, model: Any, latent_spread: float) -> None:  # noqa: B027
        """Prepare a new model for training from scratch."""

    def suits_muon(self, model: Any, matrix: str) -> bool:
        """Whether Muon takes the matrix of this name. AdamW takes the others."""
        return matrix.startswith(f"{self.blocks}.")

    def model_input(self, noisy: Wide, known: Wide, timestep: Tensor) -> tuple[Wide, Tensor]:
        """The denoiser's input and timestep, given the clean latents of the first frames.

        Unless they replace noisy ones: the noisy latent, the known frames followed by zeros, and a mask of those.
        """
        if self.replaces_known:
            count = known.shape[2]
            later = timestep.reshape(len(timestep), -1).expand(-1, noisy.shape[2])[:, count:]
            return torch.cat([known.to(noisy), noisy[:, :, count:]], dim=2), nn.functional.pad(later, (count, 0))
        marked = torch.cat([known, torch.ones_like(known[:, :1])], dim=1).to(noisy)
        unknown = noisy.shape[2] - known.shape[2]
        return torch.cat([noisy, nn.functional.pad(marked, (0, 0, 0, 0, 0, unknown))], dim=1), timestep

    @abstractmethod
    def embed_video(self, model: Any, inputs: DenoiserInputs) -> Tokens: ...

    @abstractmethod
    def embed_time(self, model: Any, inputs: DenoiserInputs) -> TimeEmbedding: ...

    def embed_conditions(self, model: Any, inputs: DenoiserInputs) -> ConditionTokens:
        """In causal mode this is called once for a cache, and so must not read the later frames' timestep."""
        return ConditionTokens()

    @abstractmethod
    def output(self, model: Any, video: Tokens, time: TimeEmbedding, inputs: DenoiserInputs) -> Wide:
        """The velocity. In causal mode the arguments hold only the frames after the context."""

    def motion(self, model: Any, video: Tokens) -> Motion:
        """What the last block's tokens say of it. By default that is their first channels, and needs no weights."""
        return nn.functional.layer_norm(video.float(), video.shape[-1:])[..., :MOTION_CHANNELS]

    # The frozen models around the denoiser. These defaults serve a small codec and any text encoder from transformers.

    @staticmethod
    def latent_side(vae: Any) -> int:
        """Pixels to a latent's side."""
        return int(vae.config.spatial_compression_ratio)

    @staticmethod
    def encode_view(vae: Any, view: View) -> View:
        latents: Tensor = vae.encode(view.to(vae.device, vae.dtype)).latent_dist.mode()
        return latents.float() * float(vae.config.scaling_factor)

    @staticmethod
    def decode_view(vae: Any, latents: View) -> Iterable[View]:
        """The view's pixels, in one or more runs of frames."""
        return [vae.decode((latents / vae.config.scaling_factor).to(vae.device, vae.dtype)).sample]

    @staticmethod
    def encode_text(pipeline: Any, prompt: str) -> tuple[Tensor, Tensor | None]:
        """The prompt's tokens, and those of its quoted words if the family has any."""
        tokens = pipeline.tokenizer(prompt, truncation=True, return_tensors="pt").to(pipeline.text_encoder.device)
        return pipeline.text_encoder(**tokens).last_hidden_state[0], None

    @staticmethod
    def set_timesteps(scheduler: Any, steps: int, device: torch.device) -> None:
        scheduler.set_timesteps(sigmas=np.linspace(1, 0, steps + 1)[:-1], device=device)

    @staticmethod
    def stock_guidance(stock: Any) -> float:
        """The guidance of diffusers' pipeline. Raises ValueError if it is of a kind that is not supported."""
        raise NotImplementedError
