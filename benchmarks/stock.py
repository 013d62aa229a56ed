"""diffusers' models at the published sizes, with random weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import diffusers
import torch
from torch import Tensor

from benchmarks.measure import DEVICE
from codrive.models.catalogue import CATALOGUE

# A quarter as wide or less, for a CPU.
NARROW: dict[str, dict[str, int]] = {
    "hunyuan": {"num_attention_heads": 4},
    "wan": {"num_attention_heads": 4, "ffn_dim": 2400},
}


@contextmanager
def made_on_device(dtype: torch.dtype) -> Iterator[None]:
    """Modules that are made here never exist in another type, or on the CPU."""
    torch.set_default_dtype(dtype)
    try:
        with torch.device(DEVICE):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def stock_denoiser(family: str, dtype: torch.dtype = torch.float32, **changes: Any) -> Any:
    backbone = CATALOGUE[family]
    torch.manual_seed(0)
    with made_on_device(dtype):
        return getattr(diffusers, backbone.denoiser_class)(**{**backbone.denoiser, **changes}).eval()


def stock_vae(family: str, dtype: torch.dtype, **changes: Any) -> Any:
    with made_on_device(dtype):
        if family == "wan":
            statistics = {"latents_mean": 48 * [0.0], "latents_std": 48 * [1.0]}
            return diffusers.AutoencoderKLWan(**{**CATALOGUE[family].vae, **statistics, **changes}).eval()
        return diffusers.AutoencoderKLHunyuanVideo15(**changes).eval()


def relative_error(output: Tensor, reference: Tensor) -> float:
    return float((output.float() - reference.float()).norm() / reference.float().norm())
