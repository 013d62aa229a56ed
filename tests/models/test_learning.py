"""Each ablated component on a toy task that needs it: where an ablation shows nothing, the code is not why."""

import pytest
import torch

from codrive.models import Cameras, CoDriveTransformer
from codrive.models.flow import Conditions, Prompt, flow_loss
from tests.models.builders import CHANNELS, stock_model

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


def loss_after_training(task, **options):
    backbone = {key: value for key, value in stock_model(num_layers=2).config.items() if not key.startswith("_")}
    model, losses = CoDriveTransformer.from_scratch(backbone, 1.0, translation_scale=10, **options), []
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
def test_the_full_model_learns_what_the_ablated_one_cannot(task, ablated):
    full, without = loss_after_training(task), loss_after_training(task, **ablated)
    assert full < without / 5
