"""The painter's loss and training loop. Neither uses a network that scores the videos."""

from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18

from codrive.models.painter import ON_CAR, Painter
from codrive.pipeline.core.progress import Progress
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.fit.painter_examples import Example
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.train.muon import Muon

BATCH = 8
LEARNING_RATE = 3e-3
CAR_WEIGHT = 4  # vehicles cover a hundredth of the pixels
WEIGHTS = "model.safetensors"


class PaintingLoss(nn.Module):
    """Absolute error alone would blur whatever is uncertain, so local structure and features count too."""

    def __init__(self, perceptual: str | None) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        if perceptual:
            net = resnet18()
            folder = Path(perceptual).expanduser()
            with loading(perceptual):
                net.load_state_dict(
                    load_file(folder / WEIGHTS if folder.is_dir() else hf_hub_download(perceptual, WEIGHTS))
                )
            self.levels += [
                nn.Sequential(net.conv1, net.bn1, net.relu),
                nn.Sequential(net.maxpool, net.layer1),
                net.layer2,
            ]
        self.eval().requires_grad_(False)

    def forward(self, painted: Tensor, recorded: Tensor, on_car: Tensor) -> Tensor:
        loss = ((painted - recorded).abs() * (1 + CAR_WEIGHT * F.max_pool2d(on_car, 3, 1, 1))).mean()
        loss = loss + 0.2 * _unlike_in_structure(painted, recorded)
        # ImageNet's colours have about this spread.
        ours, theirs = ((2.2 * images).contiguous(memory_format=torch.channels_last) for images in (painted, recorded))
        for level in self.levels:
            ours = level(ours)
            theirs = level(theirs)
            loss = loss + 0.15 * (ours - theirs).abs().mean() / theirs.abs().mean()
        return loss


def _unlike_in_structure(a: Tensor, b: Tensor) -> Tensor:
    """One less SSIM's contrast and structure term, in squares of four pixels a side."""
    mean_a, mean_b, squares, products = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], dim=1), 4, 2).chunk(
        4, dim=1
    )
    return 1 - ((2 * (products - mean_a * mean_b) + 0.003) / (squares - mean_a**2 - mean_b**2 + 0.003)).mean()


def fit_painter(painter: Painter, examples: list[Example], loss_of: PaintingLoss, steps: int, seed: int) -> None:
    weights = dict(painter.named_parameters())
    hidden = [name for name, weight in weights.items() if weight.ndim > 1 and not name.startswith(("head", "car.4"))]
    muon = Muon([weights.pop(name) for name in hidden], weight_decay=0.0, momentum=0.9)
    adamw = torch.optim.AdamW(weights.values(), betas=(0.9, 0.99), fused=True)
    odds = torch.tensor([CAR_WEIGHT if example[3 + ON_CAR].any() else 1 for example in examples]).double()
    draws = random_stream(seed, "painting").choice(len(examples), (steps, BATCH), p=(odds / odds.sum()).numpy())
    with Progress("Fitting the painter", steps) as progress:
        for step, chosen in enumerate(draws):
            batch = torch.stack([examples[index] for index in chosen]).to(painter.device, torch.float32)
            recorded = batch[:, :3]
            layers = batch[:, 3:]
            loss = loss_of(painter(layers), recorded, layers[:, ON_CAR, None])
            loss.backward()
            nn.utils.clip_grad_norm_(painter.parameters(), 1.0)
            for optimizer in (muon, adamw):
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(
                    20 * (step + 1) / steps, 1, 2 * (1 - step / steps)
                )
                optimizer.step()
                optimizer.zero_grad()
            progress.advance(f"loss {loss.item():.3f}")
