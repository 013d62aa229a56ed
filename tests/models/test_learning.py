"""Each ablated component on a toy task that needs it: where an ablation shows nothing, the code is not why."""

import pytest
import torch

from codrive.models import Cameras, CoDriveTransformer
from codrive.models.backbones import wan
from codrive.models.flow import Conditions, Prompt, flow_loss
from tests.models.builders import CHANNELS, stock_model, stock_wan

BATCH = 16


def scenes(task):
    """Two vehicles with one view and two frames. The second frame shows what `task` names."""
    looks, starts, moves = torch.randn(3, BATCH, 2)
    poses = torch.eye(4, dtype=torch.float64).repeat(BATCH, 2, 2, 1, 1, 1)
    poses[:, :, :, 0, 0, 3], poses[:, 1, :, 0, 2, 3] = 5 * starts[:, None], 5 * moves
    shown = {"the other's look": looks.flip(1), "the other's place": starts.flip(1) - starts, "its own motion": moves}
    latents = (
        torch.stack([looks, shown[task]], dim=2).view(BATCH, 2, 1, 1, 2, 1, 1).expand(-1, -1, -1, CHANNELS, -1, 2, 2)
    )
    cameras = Cameras(poses, torch.eye(3, dtype=torch.float64).expand(BATCH, 2, 1, 3, 3))
    return latents, Conditions(latents[:, :, :, :, :1], [Prompt(torch.zeros(1, 12))] * BATCH, cameras)


def new_model(family, **options):
    """HunyuanVideo's classes with the aids for training from scratch, or Wan's as a random checkpoint has them."""
    if family == "wan":
        return CoDriveTransformer.from_backbone(stock_wan(num_layers=2).train(), translation_scale=10, **options)
    backbone = {key: value for key, value in stock_model(num_layers=2).config.items() if not key.startswith("_")}
    return CoDriveTransformer.from_scratch(backbone, 1.0, translation_scale=10, **options)


def loss_after_training(family, task, **options):
    model = new_model(family, **options)
    losses = []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(400):
        latents, conditions = scenes(task)
        losses.append(flow_loss(model, latents, torch.randn_like(latents), torch.ones(BATCH), conditions).mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses[-40:]).mean().item()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "ablated"),
    [
        ("the other's look", {"attention": "local"}),
        ("the other's place", {"geometry": "per_vehicle"}),
        ("its own motion", {"geometry": "none"}),
    ],
)
@pytest.mark.parametrize("family", ["hunyuan", "wan"])
def test_the_full_model_learns_what_the_ablated_one_cannot(family, task, ablated, monkeypatch):
    monkeypatch.setattr(wan, "TEXT_TOKENS", 2)  # the prompts are empty, and 512 tokens would be most of the work
    full = loss_after_training(family, task)
    without = loss_after_training(family, task, **ablated)
    print(f"{family}, {task}: {full:.3f} against {without:.3f}")
    assert full < without / 5
