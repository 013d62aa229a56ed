"""A frozen encoder that takes turns with the denoiser on a small GPU."""

from typing import Any

import torch
from torch import Tensor, nn


def visit(encoder: nn.Module, device: torch.device | str) -> None:
    """Leave the weights where they are, and copy each layer's to `device` only while that layer runs."""
    for layer in encoder.modules():
        if weights := list(layer.parameters(recurse=False)):
            _visit_layer(layer, weights, device)


def _visit_layer(layer: nn.Module, weights: list[nn.Parameter], device: torch.device | str) -> None:
    at_home = [weight.data for weight in weights]

    def arrive(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        for weight, data in zip(weights, at_home, strict=True):
            weight.data = data.to(device)
        return tuple(each.to(device) if isinstance(each, Tensor) else each for each in inputs)

    def leave(*_: Any) -> None:
        for weight, data in zip(weights, at_home, strict=True):
            weight.data = data

    layer.register_forward_pre_hook(arrive)
    layer.register_forward_hook(leave, always_call=True)
