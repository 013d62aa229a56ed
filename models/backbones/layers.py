"""Small pieces that the families' blocks share."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def with_defaults(stock_class: type[nn.Module], config: Mapping[str, Any]) -> dict[str, Any]:
    arguments = inspect.signature(stock_class).parameters
    return {name: config.get(name, argument.default) for name, argument in arguments.items()}


def adopt(module: nn.Module, stock: nn.Module, leaving: Collection[str] = ()) -> None:
    """Give `module` the stock module's parts, under their stock names."""
    for name, part in (*stock.named_parameters(recurse=False), *stock.named_children()):
        if name not in leaving:
            setattr(module, name, part)


def _in_own_type(features: Tensor) -> AbstractContextManager[Any]:
    """CUDA's autocast copies a norm's input and output to fp32, although its kernel accumulates in fp32 anyway."""
    return torch.autocast("cuda", enabled=False) if features.is_cuda else nullcontext()


def modulated(features: Tensor, shift: Tensor, scale: Tensor, eps: float = 1e-6) -> Tensor:
    """A layer norm whose scale and shift are given."""
    with _in_own_type(features):
        normalised = F.layer_norm(features, features.shape[-1:], eps=eps)
    return torch.addcmul(shift.to(features.dtype), normalised, (1 + scale).to(features.dtype))


def gated(residual: Tensor, update: Tensor, gate: Tensor) -> Tensor:
    return torch.addcmul(residual, update.to(residual.dtype), gate.to(residual.dtype))


def layer_normalised(features: Tensor, norm: Any) -> Tensor:
    weight = norm.weight.to(features.dtype)
    bias = norm.bias.to(features.dtype)
    with _in_own_type(features):
        return F.layer_norm(features, features.shape[-1:], weight, bias, norm.eps)


def rms_normalised(features: Tensor, norm: Any) -> Tensor:
    with _in_own_type(features):
        return F.rms_norm(features, features.shape[-1:], norm.weight.to(features.dtype), norm.eps).to(features.dtype)
