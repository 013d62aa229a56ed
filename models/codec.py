"""The small models' video codecs, with the interface and the causal time axis of HunyuanVideo-1.5's VAE."""

from collections.abc import Callable, Iterable
from typing import Self, cast

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.autoencoders.vae import DecoderOutput, DiagonalGaussianDistribution
from diffusers.models.modeling_outputs import AutoencoderKLOutput
from diffusers.models.modeling_utils import ModelMixin
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

VideoBatch = Float[Tensor, "batch 3 time height width"]  # in [-1, 1]


class PixelCodec(ModelMixin, ConfigMixin):
    """Loses nothing: a latent frame is its video frames' pixels, side by side as channels."""

    @register_to_config
    def __init__(
        self,
        latent_channels: int = 12,
        spatial_compression_ratio: int = 1,
        temporal_compression_ratio: int = 4,
        scaling_factor: float = 1.0,
    ) -> None:
        super().__init__()
        self.register_buffer("place", torch.zeros(()))  # diffusers reads a model's device and type off its tensors

    def encode(self, video: VideoBatch) -> AutoencoderKLOutput:
        return _certain(self.fold(video))

    def fold(self, video: Float[Tensor, "*batch layer time height width"]) -> Tensor:
        frames = self.config["temporal_compression_ratio"]
        groups = [
            video[..., :1, :, :].expand(*video.shape[:-3], frames, -1, -1)[..., None, :, :, :],
            video[..., 1:, :, :].unflatten(-3, (video.shape[-3] // frames, frames)),
        ]
        # Arranged before they are joined, so that the pixels are copied only once.
        return torch.cat([rearrange(group, "... c t f h w -> ... f c t h w") for group in groups], -3).flatten(-5, -4)

    def decode(self, latents: Float[Tensor, "batch channel time height width"]) -> DecoderOutput:
        frames = self.config["temporal_compression_ratio"]
        return DecoderOutput(rearrange(latents, "b (f c) t h w -> b c (t f) h w", f=frames)[:, :, frames - 1 :])


class PatchCodec(ModelMixin, ConfigMixin):
    """Encodes each block of pixels by its principal components, and decodes it from its neighbours too."""

    @register_to_config
    def __init__(
        self,
        latent_channels: int = 64,
        spatial_compression_ratio: int = 8,
        temporal_compression_ratio: int = 4,
        scaling_factor: float = 1.0,
    ) -> None:
        super().__init__()
        self.block = {
            "pt": temporal_compression_ratio,
            "ph": spatial_compression_ratio,
            "pw": spatial_compression_ratio,
        }
        pixels = 3 * temporal_compression_ratio * spatial_compression_ratio**2
        self.encoder = nn.Linear(pixels, latent_channels)
        self.decoder = nn.Linear(9 * latent_channels, pixels)

    def encode(self, video: VideoBatch) -> AutoencoderKLOutput:
        return _certain(self.encoder(self._blocks(video)).movedim(-1, 1))

    def decode(self, latents: Float[Tensor, "batch channel time height width"]) -> DecoderOutput:
        blocks = self.decoder(_neighbourhoods(latents))
        video = rearrange(blocks, "b t h w (c pt ph pw) -> b c (t pt) (h ph) (w pw)", **self.block)
        return DecoderOutput(video[:, :, self.block["pt"] - 1 :])

    def _blocks(self, video: VideoBatch) -> Float[Tensor, "batch time height width pixel"]:
        video = _first_repeated(video, self.block["pt"])
        return rearrange(video, "b c (t pt) (h ph) (w pw) -> b t h w (c pt ph pw)", **self.block)

    @classmethod
    @torch.no_grad()
    def fit(cls, videos: Callable[[], Iterable[VideoBatch]], channels: int, patch: int, latent_scale: float) -> Self:
        """Fit in two passes over the videos. Scaled latents have a root mean square of `latent_scale`."""
        codec = cls(channels, patch)
        moments = _moments(_with_ones(codec._blocks(video)) for video in videos())
        mean = moments[-1, :-1]
        variances, components = torch.linalg.eigh(moments[:-1, :-1] - torch.outer(mean, mean))
        basis = components[:, -channels:].flip(1).T
        basis *= basis.gather(1, basis.abs().argmax(dim=1, keepdim=True)).sign()  # eigenvectors have no fixed sign
        codec.encoder.weight.copy_(basis)
        codec.encoder.bias.copy_(-basis @ mean)
        codec.register_to_config(scaling_factor=latent_scale / float(variances[-channels:].mean().sqrt()))

        # Least squares from 3x3 latents to a block's pixels hides the seams between blocks.
        moments = _moments(
            torch.cat([_with_ones(_neighbourhoods(codec.encoder(blocks).movedim(-1, 1))), blocks], dim=-1)
            for blocks in map(codec._blocks, videos())
        )
        inputs = 9 * channels + 1
        solution = torch.linalg.solve(moments[:inputs, :inputs] + 1e-5 * torch.eye(inputs), moments[:inputs, inputs:])
        codec.decoder.weight.copy_(solution[:-1].T)
        codec.decoder.bias.copy_(solution[-1])
        return cast(Self, codec)


def _first_repeated(video: Tensor, frames: int) -> Tensor:
    """The first frame fills a latent frame by itself, so that it can be encoded without the rest."""
    return torch.cat([video[..., :1, :, :]] * (frames - 1) + [video], dim=-3)


def _certain(mean: Tensor) -> AutoencoderKLOutput:
    return AutoencoderKLOutput(DiagonalGaussianDistribution(torch.cat([mean, mean], dim=1), deterministic=True))


def _neighbourhoods(latents: Tensor) -> Float[Tensor, "batch time height width nine_channels"]:
    padded = F.pad(latents, (1, 1, 1, 1, 0, 0), mode="replicate")
    return rearrange(padded.unfold(3, 3, 1).unfold(4, 3, 1), "b c t h w i j -> b t h w (i j c)")


def _with_ones(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1.0)


def _moments(batches: Iterable[Tensor]) -> Tensor:
    """The mean outer product of all feature vectors."""
    total = torch.zeros((), dtype=torch.float64)
    count = 0
    for batch in batches:
        rows = batch.flatten(0, -2)
        total = total + (rows.T @ rows).double()
        count = count + len(rows)
    return total / count
