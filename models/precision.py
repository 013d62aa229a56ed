"""Where bf16 is faster than fp32."""

from functools import cache

import torch


@cache
def has_fast_bf16(device_type: str) -> bool:
    """A CPU without bf16 instructions emulates them, several times slower than fp32."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_autocast(device: torch.device | str) -> torch.autocast:
    device_type = torch.device(device).type
    return torch.autocast(device_type, torch.bfloat16, enabled=has_fast_bf16(device_type))
