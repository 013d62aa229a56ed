"""Muon for the blocks' matrices and AdamW for the rest, or AdamW for all; and the average of the weights."""

from collections import defaultdict

import torch
from torch import Tensor

from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.train.muon import Muon
from codrive.pipeline.train.tensors import whole


def _kind(model: CoDriveTransformer, name: str, weight: Tensor, recipe: Recipe) -> str:
    if name.startswith("critic."):
        return "critic"
    if weight.ndim <= 1 or name.endswith("scale_shift_table"):  # Wan's table is a stack of biases
        return "aids" if name.startswith("aids.") else "vectors"
    return "muon" if recipe.optimizer == "muon" and model.family.suits_muon(model, name) else "matrices"


class Updater:
    """Holds all that a step changes. Every tensor of it exists from the start, so a checkpoint loads in place."""

    def __init__(self, model: CoDriveTransformer, recipe: Recipe) -> None:
        self.recipe = recipe
        from_scratch = model.config["scratch_aids"]
        self.weights: dict[str, Tensor] = {name: each for name, each in model.named_parameters() if each.requires_grad}
        groups = defaultdict(list)
        for name, weight in self.weights.items():
            groups[_kind(model, name, weight, recipe)].append(weight)
        share = 0.4 if from_scratch and groups["muon"] else 1.0  # of the learning rate
        adamw = torch.optim.AdamW(
            [
                {"params": groups["matrices"], "share": share, "weight_decay": recipe.weight_decay},
                {"params": groups["vectors"], "share": share, "weight_decay": 0.0},
                {"params": groups["aids"], "share": 2.0, "weight_decay": 0.0},  # of size 1, and far from their best
                # With momentum, a critic lags behind what it judges.
                {"params": groups["critic"], "share": 0.7, "weight_decay": 0.0, "betas": (0.0, 0.99)},
            ],
            betas=(0.9, 0.95),
            fused=True,
        )
        self.optimizers: list[torch.optim.Optimizer] = [adamw]
        for weight in (*groups["matrices"], *groups["vectors"], *groups["aids"], *groups["critic"]):
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            adamw.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
        if groups["muon"]:
            self.optimizers.append(Muon(groups["muon"], recipe.weight_decay, 0.9 if from_scratch else 0.95))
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
