"""The state from which an interrupted stage continues. Data order and noise follow from the step."""

import os
from pathlib import Path

import torch
from torch import nn

History = list[dict[str, float]]  # one entry for each finished step


def save(path: Path, model: nn.Module, optimizers: list[torch.optim.Optimizer], history: History) -> None:
    state = {
        "model": model.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        "history": history,
    }
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def load(path: Path, model: nn.Module, optimizers: list[torch.optim.Optimizer]) -> History:
    if not path.exists():
        return []
    state = torch.load(path, map_location="cpu", weights_only=True)
    model.load_state_dict(state["model"])
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return list(state["history"])
