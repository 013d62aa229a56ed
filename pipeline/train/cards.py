"""GPUs that `codrive estimate` knows by name."""

from dataclasses import dataclass

from codrive.pipeline.core.errors import UserError


@dataclass(frozen=True)
class Card:
    gigabytes: float
    teraflops: float  # that training is assumed to sustain


# 40% of the published dense bf16 rate in data centres, whose cards do not hold theirs under load, and 70% elsewhere.
CARDS = {
    "3090": Card(24, 50),
    "4090": Card(24, 115),
    "5090": Card(32, 145),
    "l40s": Card(48, 145),
    "a100-40": Card(40, 125),
    "a100": Card(80, 125),
    "h100": Card(80, 400),
    "h200": Card(141, 400),
}


def card_named(name: str) -> Card:
    key = name.lower().removeprefix("rtx").strip(" -")
    if key not in CARDS:
        raise UserError(f"the GPU {name} is none of {', '.join(CARDS)}. Give --gpu-memory and --teraflops instead.")
    return CARDS[key]
