"""The flow loss (equation 9), and the aids that a recipe may add. None uses a network that scores the videos."""

from pathlib import Path

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from codrive.models.flow import Latents, flow_error, motion, noised
from codrive.models.motion import Motion
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.core import layout
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.train.batches import TrainingBatch
from codrive.pipeline.train.likeness import PAIRED_LEVELS, FeatureLevels, ImageBatch, unlike_in_place

HUBER = 0.1  # errors of the clean latents count by their square below this share of the latents' scale


class TrainingLoss:
    def __init__(self, recipe: Recipe, latent_scale: float, encoders: Path, device: torch.device) -> None:
        self.recipe = recipe
        self.latent_scale = latent_scale
        weights = encoders / layout.PERCEPTUAL.name  # only a model that works in pixels has them
        self.levels = FeatureLevels(weights).to(device) if recipe.perceptual and weights.exists() else None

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
        costs = error.square() if self.recipe.loss == "velocity" else huber(clean_error)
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
        unlike = unlike_in_place(ours, theirs, self.levels(ours, PAIRED_LEVELS), self.levels(theirs, PAIRED_LEVELS))
        return loss + unlike.view(len(loss), -1).mean(dim=1)


def huber(error: Tensor) -> Tensor:
    return (error.square() + HUBER**2).sqrt() - HUBER


def _two_frames(latents: Latents, time: Float[Tensor, " batch"]) -> ImageBatch:
    """Half of each latent frame's video frames, which halves the cost. The noise level's last digit picks the half."""
    halves = rearrange(latents, "b n m (half two c) t h w -> b half (n m t two) c h w", two=2, c=3)
    chosen = (1e5 * time).long() % halves.shape[1]
    return halves[torch.arange(len(time), device=time.device), chosen].flatten(0, 1)
