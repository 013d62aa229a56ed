"""The flow loss (equation 9), and the aids that a recipe may add. None uses a network that scores the videos."""

from pathlib import Path

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor, nn

from codrive.models.flow import Latents, flow_error, motion, noised
from codrive.models.motion import Motion
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.core import layout
from codrive.pipeline.params.training import CausalStage, Recipe, TrainingStage
from codrive.pipeline.train.batches import TrainingBatch

HUBER = 0.1  # errors of the clean latents count by their square below this share of the latents' scale
STRUCTURE_WEIGHT = 0.3
FEATURE_WEIGHT = 0.25

type ImageBatch = Float[Tensor, "image 3 height width"]


class TrainingLoss:
    def __init__(
        self, recipe: Recipe, stage: TrainingStage, latent_scale: float, encoders: Path, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.adversarial_weight = stage.adversarial_weight if isinstance(stage, CausalStage) else 0.0
        self.latent_scale = latent_scale
        weights = encoders / layout.PERCEPTUAL.name  # only a model that works in pixels has them
        self.levels = _feature_levels(weights).to(device) if recipe.perceptual and weights.exists() else None

    def of_motion_alone(self, model: CoDriveTransformer, batch: TrainingBatch) -> Float[Tensor, " batch"]:
        """About a third of the small generator's cost, since its head does not run."""
        noisy = noised(batch.latents, batch.noise, batch.time)
        return self._of_motion(motion(model, noisy, batch.time, batch.conditions), batch)

    def _of_motion(self, stated: Motion, batch: TrainingBatch) -> Float[Tensor, " batch"]:
        assert batch.motion is not None
        return self.recipe.motion_weight * batch.motion.costs(stated).reshape(len(batch.latents), -1).mean(dim=1)

    def __call__(self, model: CoDriveTransformer, batch: TrainingBatch) -> Float[Tensor, " batch"]:
        motions: list[Motion] = []
        on_motion = motions.append if batch.motion else None
        error = flow_error(model, batch.latents, batch.noise, batch.time, batch.conditions, on_motion)
        predicted = slice(-error.shape[4], None)
        clean_error = -batch.time.view(-1, 1, 1, 1, 1, 1, 1) * error / self.latent_scale
        costs = error.square() if self.recipe.loss == "velocity" else (clean_error.square() + HUBER**2).sqrt() - HUBER
        if batch.on_box is not None:
            costs = costs * (1 + self.recipe.box_weight * batch.on_box[:, :, :, :, predicted])
        loss = costs.flatten(1).mean(dim=1)
        if batch.motion:
            loss = loss + self._of_motion(motions[0], batch)
        if self.levels is None:
            return loss

        # A mean error alone would blur whatever is uncertain.
        recorded = batch.latents[:, :, :, :, predicted] / self.latent_scale
        ours = _two_frames(recorded + clean_error, batch.time)
        theirs = _two_frames(recorded, batch.time)
        unlike = STRUCTURE_WEIGHT * _unlike_in_structure(ours, theirs)
        # ImageNet's colours have about this spread.
        ours, theirs = ((2.2 * images).contiguous(memory_format=torch.channels_last) for images in (ours, theirs))
        for level in self.levels:
            ours = level(ours)
            theirs = level(theirs)
            unlike = unlike + FEATURE_WEIGHT * (ours - theirs).abs().mean(dim=(1, 2, 3)) / theirs.mean(dim=(1, 2, 3))
        loss = loss + unlike.view(len(loss), -1).mean(dim=1)
        if weight := self.adversarial_weight:
            pairs = (rearrange(features, "(pair two) c h w -> pair (two c) h w", two=2) for features in (ours, theirs))
            loss = loss + model.critic.contest(*pairs, weight).view(len(loss), -1).mean(dim=1)
        return loss


def _two_frames(latents: Latents, time: Float[Tensor, " batch"]) -> ImageBatch:
    """Half of each latent frame's video frames, which halves the cost. The noise level's last digit picks the half."""
    halves = rearrange(latents, "b n m (half two c) t h w -> b half (n m t two) c h w", two=2, c=3)
    chosen = (1e5 * time).long() % halves.shape[1]
    return halves[torch.arange(len(time), device=time.device), chosen].flatten(0, 1)


def _feature_levels(weights: Path) -> nn.ModuleList:
    from torchvision.models import resnet18  # takes a second to import

    net = resnet18()
    net.load_state_dict(load_file(weights), strict=False)
    levels = [nn.Sequential(net.conv1, net.bn1, net.relu), nn.Sequential(net.maxpool, net.layer1[0])]
    return nn.ModuleList(levels).eval().requires_grad_(False).to(memory_format=torch.channels_last)


def _unlike_in_structure(a: ImageBatch, b: ImageBatch) -> Float[Tensor, " image"]:
    """One less SSIM's contrast and structure term, in squares of four pixels a side."""
    moments = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], dim=1), 4, 2)
    mean_a, mean_b, squares, products = moments.chunk(4, dim=1)
    alike = (2 * (products - mean_a * mean_b) + 0.003) / (squares - mean_a**2 - mean_b**2 + 0.003)
    return 1 - alike.mean(dim=(1, 2, 3))
