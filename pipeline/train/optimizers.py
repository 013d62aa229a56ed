"""Muon for the video stream's matrices and AdamW for the rest, or AdamW for all."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from codrive.pipeline.params.training import Recipe, Stage

ADAMW_BESIDE_MUON = 0.4  # AdamW's share of the learning rate
MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """Unlike torch's, it orthogonalises equal shapes as one batch, and not in bfloat16 on CPUs, which emulate it."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay, "share": 1.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        shapes = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                shapes[weight.shape].append((weight, weight.grad.lerp(momentum, MOMENTUM)))
        for shape, pairs in shapes.items():
            weights, updates = zip(*pairs, strict=True)
            for weight, update in zip(weights, orthogonalised(torch.stack(updates)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)  # about the size of AdamW's step


def orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(torch.bfloat16 if x.is_cuda else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


def make_optimizers(model: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    groups: dict[str, list[Tensor]] = {"muon": [], "matrices": [], "vectors": [], "aids": []}
    for name, weight in model.named_parameters():
        # The text stream and the modulation see few tokens: orthogonalising them costs more than it gives.
        in_video_stream = (
            name.startswith("transformer_blocks.") and (".attn.to_" in name or ".ff." in name) and "add" not in name
        )
        if weight.ndim == 1:
            groups["aids" if name.startswith("aids.") else "vectors"].append(weight)
        else:
            groups["muon" if in_video_stream and recipe.optimizer == "muon" else "matrices"].append(weight)
    share = ADAMW_BESIDE_MUON if groups["muon"] else 1.0
    adamw = torch.optim.AdamW(
        [
            {"params": groups["matrices"], "share": share, "weight_decay": recipe.weight_decay},
            {"params": groups["vectors"], "share": share, "weight_decay": 0.0},
            {"params": groups["aids"], "share": 2.0, "weight_decay": 0.0},  # of size 1, and far from their best
        ],
        betas=(0.9, 0.95),
        fused=True,
    )
    return [adamw, Muon(groups["muon"], recipe.weight_decay)] if groups["muon"] else [adamw]


def learning_rate(step: int, stage: Stage, recipe: Recipe) -> float:
    """A warm-up, times a straight line from the stage's first rate to its last."""
    line = stage.learning_rate + (stage.final_learning_rate - stage.learning_rate) * step / stage.steps
    return line * min(1, (step + 1) / (recipe.warmup_steps + 1))
