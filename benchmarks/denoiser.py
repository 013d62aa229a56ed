"""Each wrapped denoiser without cameras against diffusers' own, on the same weights.

diffusers runs twice: as its pipeline calls it, and tuned as a capable user would, with padding trimmed, without the
dense mask, and with `torch.compile`. Against the tuned one, ours is compiled too.
"""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.inputs import inputs_for, trimmed
from benchmarks.literal import LiteralJointAttention
from benchmarks.measure import Result, peak_megabytes, seconds
from benchmarks.stock import stock_denoiser
from codrive.models import CoDriveTransformer

SIZES: dict[str, dict[str, Any]] = {
    "hunyuan": {"num_attention_heads": 4, "attention_head_dim": 64, "num_layers": 2, "rope_axes_dim": (16, 24, 24)},
    "wan": {"num_attention_heads": 4, "num_layers": 2, "ffn_dim": 2400},
}
GRIDS = {"hunyuan": (12, 60), "wan": (8, 42)}  # tokens of three views: of 192x320, and of 256x448
TARGETS = {"hunyuan": 2, "wan": 1}  # Wan's stock model has no dense mask to lose
MAIN_FRAMES = 16


def compiled(blocks: Any) -> None:
    for block in blocks:
        block.compile(dynamic=False)


def tuned(stock: Any, family: str, inputs: dict[str, torch.Tensor]) -> "partial[Any]":
    stock = copy.deepcopy(stock)
    if family == "hunyuan":
        inputs = trimmed(inputs)
        for block in stock.transformer_blocks:
            block.attn.set_processor(LiteralJointAttention(None, torch.eye(4), torch.eye(4), None, padding=1))
    compiled(stock.transformer_blocks if family == "hunyuan" else stock.blocks)
    return partial(stock, **inputs)


def check_agreement(ours: "partial[Any]", theirs: "partial[Any]") -> None:
    torch.testing.assert_close(ours().sample, theirs().sample, atol=1e-4, rtol=0)


@torch.no_grad()
def compare(family: str, frames: int, rows: int, columns: int, against_tuned: bool) -> Iterator[Result]:
    stock = stock_denoiser(family, **SIZES[family])
    ours = CoDriveTransformer.from_backbone(stock)
    own_inputs, their_inputs = inputs_for(family, frames, rows, columns)
    rivals = partial(ours, **own_inputs), partial(stock, **their_inputs)
    check_agreement(*rivals)
    name = f"{family} denoiser, {frames * rows * columns:,} video tokens"
    fast, slow = seconds(*rivals, rounds=3)
    yield Result(f"{name}: time", fast, slow, "s", target=TARGETS[family] if frames == MAIN_FRAMES else None)
    yield Result(f"{name}: memory", peak_megabytes(rivals[0]), peak_megabytes(rivals[1]), "MB", target=None)
    if against_tuned:
        strongest = tuned(stock, family, their_inputs)
        compiled(ours.layers)
        check_agreement(rivals[0], strongest)
        fast, slow = seconds(rivals[0], strongest, rounds=3)
        yield Result(f"{name}: time, compiled, against tuned diffusers", fast, slow, "s", target=0.95)


def run() -> Iterator[Result]:
    for family, grid in GRIDS.items():
        for frames in (MAIN_FRAMES, 4):
            yield from compare(family, frames, *grid, against_tuned=frames == MAIN_FRAMES)
