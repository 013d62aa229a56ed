"""Muon for the blocks' matrices and AdamW for the rest, or AdamW for all; and the average of the weights."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.train.sharding import own_part, whole

LARGEST_STACK = 1 << 25  # numbers that are orthogonalised at once


class Muon(torch.optim.Optimizer):
    """Unlike torch's, it orthogonalises equal shapes as one batch, and not in bfloat16 on CPUs, which emulate it."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, momentum: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum, "share": 1.0})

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
                for weight, update in zip(weights, orthogonalised(torch.stack(ahead)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    # About the size of AdamW's step.
                    weight.add_(own_part(update, weight), alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(torch.bfloat16 if x.is_cuda else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


def _kind(name: str, weight: Tensor, recipe: Recipe, from_scratch: bool) -> str:
    if weight.ndim == 1:
        return "aids" if name.startswith("aids.") else "vectors"
    # In a small model the text stream and the modulation see few tokens: orthogonalising them costs more than it gives.
    in_video_stream = (".attn.to_" in name or ".ff." in name) and "add" not in name
    suits_muon = name.startswith("transformer_blocks.") and (in_video_stream or not from_scratch)
    return "muon" if suits_muon and recipe.optimizer == "muon" else "matrices"


class Updater:
    """Holds all that a step changes. Every tensor of it exists from the start, so a checkpoint loads in place."""

    def __init__(self, model: CoDriveTransformer, recipe: Recipe) -> None:
        self.recipe, from_scratch = recipe, model.aids is not None
        self.weights: dict[str, Tensor] = {name: each for name, each in model.named_parameters() if each.requires_grad}
        groups = defaultdict(list)
        for name, weight in self.weights.items():
            groups[_kind(name, weight, recipe, from_scratch)].append(weight)
        share = 0.4 if from_scratch and groups["muon"] else 1.0  # of the learning rate
        adamw = torch.optim.AdamW(
            [
                {"params": groups["matrices"], "share": share, "weight_decay": recipe.weight_decay},
                {"params": groups["vectors"], "share": share, "weight_decay": 0.0},
                {"params": groups["aids"], "share": 2.0, "weight_decay": 0.0},  # of size 1, and far from their best
            ],
            betas=(0.9, 0.95),
            fused=True,
        )
        self.optimizers: list[torch.optim.Optimizer] = [adamw]
        for weight in (*groups["matrices"], *groups["vectors"], *groups["aids"]):
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            adamw.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
        if groups["muon"]:
            self.optimizers.append(muon := Muon(groups["muon"], recipe.weight_decay, 0.9 if from_scratch else 0.95))
            muon.state.update({weight: {"momentum": torch.zeros_like(weight)} for weight in groups["muon"]})
        self.average = {name: weight.detach().clone() for name, weight in self.weights.items()} if recipe.ema else {}

    @property
    def result(self) -> dict[str, Tensor]:
        return self.average or self.weights

    def state(self) -> dict[str, Tensor]:
        tensors = {f"result.{name}": weight.detach() for name, weight in self.result.items()}
        for name, weight in self.weights.items():
            own = {"live": weight.detach()} if self.average else {}
            for optimizer in self.optimizers:
                own |= optimizer.state.get(weight, {})
            tensors |= {f"{kind}.{name}": tensor for kind, tensor in own.items()}
        return tensors

    def clip_gradients(self) -> float:
        return whole(torch.nn.utils.clip_grad_norm_(self.weights.values(), self.recipe.clip_norm)).item()

    @torch.no_grad()
    def update(self, step: int, rate: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
            optimizer.step()
            optimizer.zero_grad()
        for name, average in self.average.items():
            average.lerp_(self.weights[name], 1 - min(self.recipe.ema, (1 + step) / (10 + step)))
