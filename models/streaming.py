"""HunyuanVideo-1.5's causal VAE, run a few frames at a time: the same result, in memory that does not grow with length.

Each layer that looks back in time keeps what it needs of the chunks before.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.autoencoders import autoencoder_kl_hunyuanvideo15 as stock
from einops import rearrange
from torch import Tensor, nn

Forward = Callable[[Tensor], Tensor]


def in_chunks(network: nn.Module, video: Tensor, frames: int) -> Iterator[Tensor]:
    """The outputs of the VAE's encoder or decoder for the first frame, then for each `frames` more."""
    replaced = list(_with_memory(network))
    try:
        for module, forward in replaced:
            module.forward = forward
        for chunk in (video[:, :, :1], *(video[:, :, 1:].split(frames, dim=2) if video.shape[2] > 1 else ())):
            yield network(chunk.to(next(network.parameters())))
    finally:
        for module, _ in replaced:
            del module.forward


def _with_memory(module: Any) -> Iterator[tuple[Any, Forward]]:
    if getattr(module, "add_temporal_downsample", False) or getattr(module, "add_temporal_upsample", False):
        yield from _resampling(module)
    elif isinstance(module, stock.HunyuanVideo15CausalConv3d):
        yield module, _convolution(module)
    elif isinstance(module, stock.HunyuanVideo15AttnBlock):
        yield module, _attention(module)
    else:
        for child in module.children():
            yield from _with_memory(child)


def _resampling(layer: Any) -> Iterator[tuple[Any, Forward]]:
    """These layers treat their first frame apart, so later chunks get a dummy one, which the convolution skips."""
    resample = layer.forward
    convolve = _convolution(layer.conv)
    dummies = 0

    def led(frames: Tensor) -> Tensor:
        return torch.cat([frames[:, :, :dummies], frames], dim=2)

    def step(chunk: Tensor) -> Tensor:
        nonlocal dummies
        resampled = resample(led(chunk))[:, :, dummies:]
        dummies = 1
        return torch.as_tensor(resampled)

    yield layer.conv, lambda frames: led(convolve(frames[:, :, dummies:]))
    yield layer, step


def _convolution(layer: Any) -> Forward:
    *sides, reach, _ = layer.time_causal_padding
    past: list[Tensor] = []

    def step(chunk: Tensor) -> Tensor:
        frames = torch.cat([*(past or [chunk[:, :, :1]] * reach), chunk], dim=2)
        past[:] = [frames[:, :, chunk.shape[2] :].clone()]
        return torch.as_tensor(layer.conv(F.pad(frames, (*sides, 0, 0), mode=layer.pad_mode)))

    return step


def _attention(layer: Any) -> Forward:
    keys: list[Tensor] = []
    values: list[Tensor] = []

    def step(chunk: Tensor) -> Tensor:
        normalised = layer.norm(chunk)
        attended = []
        parts = (rearrange(to(normalised), "b c t h w -> t b 1 (h w) c") for to in (layer.to_q, layer.to_k, layer.to_v))
        for query, key, value in zip(*parts, strict=True):
            keys.append(key)
            values.append(value)
            attended.append(
                F.scaled_dot_product_attention(query.contiguous(), torch.cat(keys, 2), torch.cat(values, 2))
            )
        return chunk + torch.as_tensor(
            layer.proj_out(rearrange(attended, "t b 1 (h w) c -> b c t h w", h=chunk.shape[3]))
        )

    return step
