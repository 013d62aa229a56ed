"""The Muon optimiser, for matrices and convolution kernels, whole or sharded."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from codrive.pipeline.train.tensors import own_part, whole

LARGEST_STACK = 1 << 25  # numbers that are orthogonalised at once


class Muon(torch.optim.Optimizer):
    """Unlike torch's, it orthogonalises equal shapes as one batch, and not in bfloat16 on CPUs, which emulate it."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, momentum: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum, "share": 1.0})
        self.state.update({weight: {"momentum": torch.zeros_like(weight)} for weight in self.param_groups[0]["params"]})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        shapes = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                shapes[weight.shape].append(weight)
        for shape, alike in shapes.items():
            count = max(LARGEST_STACK // shape.numel(), 1)
            for weights in (alike[first : first + count] for first in range(0, len(alike), count)):
                ahead = [whole(each.grad.lerp(self.state[each]["momentum"], group["momentum"])) for each in weights]
                for weight, update in zip(weights, orthogonalised(torch.stack(ahead).flatten(2)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    # About the size of AdamW's step.
                    weight.add_(
                        own_part(update.view(shape), weight), alpha=-group["lr"] * 0.2 * max(update.shape) ** 0.5
                    )


def orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(torch.bfloat16 if x.is_cuda else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)
