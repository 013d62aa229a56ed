"""Stage 6 as the model will be used: it drives on by itself, and every step of the drive is trained.

A drive outlasts its clip by repeating the clip's motion and traffic from where it has got to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from einops import rearrange
from torch import Tensor

from codrive.models.cameras import invert_rigid
from codrive.models.controls import Controls
from codrive.models.encoders import Pixels, to_pixels
from codrive.models.flow import Conditions, Latents, noised, velocity
from codrive.models.reprojection import box_masks
from codrive.models.rollout import Rollout
from codrive.models.sizes import TIME_STRIDE
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.train.batches import Batcher, TrainingBatch
from codrive.pipeline.train.free_loss import FreeLoss
from codrive.pipeline.train.samples import TrainingSample

SECOND_TIME = 0.75  # where a sampler of two steps with a shift of 3 makes its second pass
GUESSES = 0.25  # share of the steps that train the first pass
TRUST = 0.5  # the share of the recording's weight that is left after each step
IMAGES = "b n m (f c) 1 h w -> b (n m) f c h w"


@dataclass(frozen=True)
class DriveStep:
    controls: Controls
    conditions: Conditions
    noise: Latents
    recorded: Latents  # with the last frame before it
    on_box: Tensor


@dataclass
class FreeDrive:
    rollout: Rollout
    recorded: Pixels
    controls: Controls
    age: int = 0

    def next_step(self) -> DriveStep:
        lap, within = divmod(TIME_STRIDE * self.age, len(self.controls) - 1)
        times = slice(within + 1, within + 1 + TIME_STRIDE)
        controls = self.controls.during(times).moved(lap_motion(self.controls, lap))
        conditions, reprojection = self.rollout.conditions(controls)
        recorded = self.rollout.pipeline.encode_video(self.recorded[:, :, :, within : times.stop])[None]
        if reprojection:
            on_box = reprojection.masks[:, :, 1, 1:]
        else:
            on_box = box_masks(replace(controls, actors=None), *recorded.shape[-2:]).to(recorded)
        noise = self.rollout.noise(conditions, reprojection, controls)
        return DriveStep(controls, conditions, noise, recorded, rearrange(on_box, "n m f h w -> (n m) f 1 h w"))


def lap_motion(controls: Controls, laps: int) -> Tensor:
    """The first vehicle's way through the clip, so many times over."""
    start, end = controls.during([0, -1]).vehicle_boxes().world_from_box()[:, 0]
    return torch.as_tensor(torch.linalg.matrix_power(end @ invert_rigid(start), laps))


class FreeDrives:
    def __init__(self, batcher: Batcher, loss: FreeLoss) -> None:
        self.batcher = batcher
        self.loss = loss
        self.drives: dict[tuple[int, int], FreeDrive] = {}

    def step(self, samples: Sequence[TrainingSample]) -> tuple[Tensor, TrainingBatch]:
        """Each sample's loss. Of the sampler's two passes, one is trained."""
        drives = [self._drive(sample) for sample in samples]
        steps = [drive.next_step() for drive in drives]
        conditions = Conditions.together([step.conditions for step in steps])
        noise = torch.cat([step.noise for step in steps])
        recorded = torch.cat([step.recorded for step in steps])
        on_box = torch.stack([step.on_box for step in steps])
        turn = samples[0].turn
        assert turn is not None
        trains_guess = random_stream(turn.seed, "pass").random() < GUESSES

        time = noise.new_ones(len(noise))
        with torch.set_grad_enabled(torch.is_grad_enabled() and trains_guess):
            guess = self._denoised(noise, time, conditions)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not trains_guess):
            final = self._denoised(noised(guess.detach(), noise, SECOND_TIME * time), SECOND_TIME * time, conditions)

        ours, theirs = self._images(guess if trains_guess else final), self._images(recorded)
        seeds = [sample.seed for sample in samples]
        if trains_guess:
            losses = self.loss.of_guess(ours, theirs, on_box, seeds)
        else:
            trust = noise.new_tensor([TRUST**drive.age for drive in drives])
            losses = self.loss.of_final(ours, theirs, on_box, seeds, turn.seed, trust)

        for drive, step, latents in zip(drives, steps, final.detach(), strict=True):
            drive.rollout.go_on_from(self.batcher.pipeline.decode_video(latents), step.controls)
            drive.age += 1
        return losses, TrainingBatch(recorded, noise, time, conditions)

    def _denoised(self, noisy: Latents, time: Tensor, conditions: Conditions) -> Latents:
        slope = velocity(self.batcher.model, noisy, time, conditions).float()
        return noisy - time.view(-1, 1, 1, 1, 1, 1, 1) * slope

    def _images(self, latents: Latents) -> Tensor:
        return rearrange(latents[:, :, :, :, 1:], IMAGES, f=TIME_STRIDE) / self.loss.latent_scale

    def _drive(self, sample: TrainingSample) -> FreeDrive:
        assert sample.turn is not None
        if sample.excerpt is None:
            return self.drives[sample.turn.drive]
        controls = sample.excerpt.controls
        assert controls is not None
        pixels = to_pixels(sample.excerpt.frames, self.batcher.device)
        is_unprompted = random_stream(sample.seed, "prompt").random() < self.batcher.recipe.caption_dropout
        prompt = self.batcher.empty_prompt if is_unprompted else self.batcher.prompt(sample.excerpt.description)
        generator = torch.Generator().manual_seed(sample.seed)
        first = pixels[:, :, :, :1], controls.during([0])
        drive = FreeDrive(Rollout(self.batcher.pipeline, *first, prompt, generator, TIME_STRIDE), pixels, controls)
        if torch.is_grad_enabled():  # validation leaves the drives as they are
            self.drives[sample.turn.drive] = drive
        return drive
