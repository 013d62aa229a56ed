"""The wrapped model without cameras against diffusers' own, on the same weights."""

from collections.abc import Iterator
from functools import partial

import torch
from diffusers import HunyuanVideo15Transformer3DModel

from benchmarks.inputs import stock_inputs
from benchmarks.measure import DEVICE, Result, peak_megabytes, seconds
from codrive.models import CoDriveTransformer

TOKENS_A_FRAME = 12 * 60  # three views of 192x320


@torch.no_grad()
def run() -> Iterator[Result]:
    torch.manual_seed(0)
    stock = HunyuanVideo15Transformer3DModel(
        num_attention_heads=4, attention_head_dim=64, num_layers=2, rope_axes_dim=(16, 24, 24)
    )
    ours = CoDriveTransformer.from_backbone(stock.to(DEVICE).eval())
    for latent_frames in (16, 4, 32):
        arguments = stock_inputs(latent_frames, 12, 60)
        rivals = partial(ours, **arguments), partial(stock, **arguments)
        torch.testing.assert_close(rivals[0]().sample, rivals[1]().sample, atol=1e-4, rtol=0)
        name = f"denoiser, {latent_frames * TOKENS_A_FRAME:,} video tokens"
        fast, slow = seconds(*rivals, rounds=5 if latent_frames <= 16 else 1)
        yield Result(f"{name}: time", fast, slow, "s", target=2 if latent_frames == 16 else None)
        yield Result(f"{name}: memory", peak_megabytes(rivals[0]), peak_megabytes(rivals[1]), "MB", target=None)
