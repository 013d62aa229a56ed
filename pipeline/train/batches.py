"""A step's tensors. What is not cached is encoded here, and noise follows from each sample's seed."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.models.controls import Controls
from codrive.models.encoders import to_pixels
from codrive.models.flow import Conditions, Latents, Prompt, flow_times, noised, velocity
from codrive.models.pipeline import CoDrivePipeline
from codrive.models.reprojection import box_masks
from codrive.models.rollout import Rollout
from codrive.models.sizes import TIME_STRIDE, frames_of, video_frames
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.core import layout
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.model_io.latents import EncodedClip, Excerpt
from codrive.pipeline.model_io.loading import load_pipeline
from codrive.pipeline.params.training import Recipe, TrainingStage
from codrive.pipeline.train.motion import MotionTargets
from codrive.pipeline.train.samples import TrainingSample

MASK_SIDE = 2  # boxes are drawn at this many samples to a latent's side, or at every pixel


@dataclass(frozen=True)
class TrainingBatch:
    latents: Latents
    noise: Latents
    time: Tensor
    conditions: Conditions
    on_box: Float[Tensor, "batch vehicle view 1 time height width"] | None = None  # the share of each latent
    motion: MotionTargets | None = None


class Batcher:
    def __init__(self, model: CoDriveTransformer, encoders: Path, stage: TrainingStage, recipe: Recipe) -> None:
        self.model = model
        self.encoders = encoders
        self.stage = stage
        self.recipe = recipe
        self.device = model.device
        self.empty_prompt = Prompt(load_file(encoders / layout.EMPTY_PROMPT.name)["text"])
        self._pipeline: CoDrivePipeline | None = None
        self._lock = threading.RLock()  # a tokenizer serves one thread at a time
        # A small encoder's prompts take 25 kB each, and encoding one would take a third of a sample's time.
        self.prompt = lru_cache(4096 if model.config["scratch_aids"] else 512)(self._encode_text)

    @property
    def pipeline(self) -> CoDrivePipeline:
        """Loaded when first needed: a stage whose latents are all cached keeps the memory."""
        with self._lock:
            if self._pipeline is None:
                self._pipeline = load_pipeline(self.encoders, str(self.device))
                self._pipeline.transformer = self.model
            return self._pipeline

    def _encode_text(self, description: str) -> Prompt:
        with self._lock, torch.autocast(self.device.type, enabled=False):
            return self.pipeline.encode_text(description)

    def batch(self, samples: Sequence[TrainingSample], autocast: Any) -> TrainingBatch:
        """`autocast` makes the context in which the model runs."""
        drawn = []
        for sample in samples:
            clip = sample.cached or self._encode(sample, autocast)
            dropout, quantile = random_stream(sample.seed, "noise").uniform(1e-4, 1 - 1e-4, 2).tolist()
            prompt = self.empty_prompt if dropout < self.recipe.caption_dropout else Prompt(clip.text, clip.glyphs)
            noise = torch.randn(clip.latents.shape, generator=torch.Generator().manual_seed(sample.seed))
            drawn.append((sample, clip, prompt, noise, quantile))
        drawn.sort(key=lambda each: len(each[2].text))  # neighbours with equally long text share an attention call
        samples, clips, prompts, noises, quantiles = zip(*drawn, strict=True)

        def stacked(name: str) -> Any:
            present = getattr(clips[0], name) is not None
            return torch.stack([getattr(clip, name).to(self.device).float() for clip in clips]) if present else None

        latents = stacked("latents")
        cameras = None
        if self.stage.cameras:
            poses = torch.stack([clip.world_from_camera for clip in clips])
            cameras = Cameras(poses, torch.stack([clip.intrinsics for clip in clips]))
        places = torch.tensor([sample.latent_times for sample in samples])
        conditions = Conditions(
            first=latents[:, :, :, :, :1],
            prompts=prompts,
            cameras=cameras,
            reprojected=stacked("reprojected") if cameras else None,
            images=stacked("images"),
            frame_indices=places - places[:, :1],
        )
        has_reprojection = self.model.config["reprojection"]
        on_box = None
        if self.recipe.box_weight and cameras and not self.stage.motion_only:
            on_box = torch.stack([_box_shares(sample, latents, has_reprojection) for sample in samples]).to(self.device)
        time = flow_times(torch.tensor(quantiles), self.recipe.shift)
        noise = torch.stack(noises).to(self.device)
        # A reprojection has moved the street and the vehicles already.
        asks_motion = self.recipe.motion_weight and cameras and not has_reprojection
        motion = self._motion_targets(samples, latents) if asks_motion else None
        return TrainingBatch(latents, noise, time.to(self.device), conditions, on_box, motion)

    def _motion_targets(self, samples: Sequence[TrainingSample], latents: Latents) -> MotionTargets:
        scenes = []
        for sample in samples:
            first, *later = sample.latent_times
            scenes.append(_controls(sample, [video_frames(first + 1) - 1, *frames_of(later)]).cameras)
        cameras = Cameras(
            torch.cat([scene.world_from_camera for scene in scenes]), torch.cat([scene.intrinsics for scene in scenes])
        )
        _, token_height, token_width = self.model.family.patch
        height, width = latents.shape[-2:]
        return MotionTargets.of(cameras, height // token_height, width // token_width).to(self.device)

    def _encode(self, sample: TrainingSample, autocast: Any) -> EncodedClip:
        assert sample.excerpt is not None
        prompt = self.prompt(sample.excerpt.description)
        if not sample.own_steps:
            return EncodedClip.encode(sample.excerpt, self.pipeline, prompt, sample.latent_times)
        with autocast():
            return self._after_own_steps(sample.excerpt, prompt, sample)

    @torch.no_grad()
    def _after_own_steps(self, excerpt: Excerpt, prompt: Prompt, sample: TrainingSample) -> EncodedClip:
        """The recording's last step, as the sequel to the model's own versions of the steps before.

        Each of those is one pass on the noised recording, so it has the model's flaws and still shows the same street.
        After a freely invented street, the recording would teach the model to drop what it has drawn.
        """
        controls = excerpt.controls
        assert controls is not None
        pipeline = self.pipeline
        pixels = to_pixels(excerpt.frames, self.device)
        generator = torch.Generator().manual_seed(sample.seed + 1)
        rollout = Rollout(pipeline, pixels[:, :, :, :1], controls.during([0]), prompt, None, TIME_STRIDE)

        def sequel(times: Tensor) -> tuple[Latents, Conditions]:
            video = torch.cat([rollout.last_frames, pixels[:, :, :, times]], dim=3)
            return pipeline.encode_video(video)[None], rollout.conditions(controls.during(times))[0]

        *own, trained = torch.arange(1, len(controls)).split(TIME_STRIDE)
        for times in own:
            latents, conditions = sequel(times)
            time = flow_times(torch.rand(1, generator=generator).clamp(1e-4, 1 - 1e-4), self.recipe.shift).to(latents)
            noisy = noised(latents, torch.randn(latents.shape, generator=generator).to(latents), time)
            redrawn = noisy - time * velocity(self.model, noisy, time, conditions).float()
            redrawn[:, :, :, :, :1] = latents[:, :, :, :, :1]
            rollout.go_on_from(pipeline.decode_video(redrawn[0]), controls.during(times))
        latents, conditions = sequel(trained)
        return EncodedClip.of(latents[0], conditions)


def _controls(sample: TrainingSample, frames: list[int]) -> Controls:
    assert sample.excerpt and sample.excerpt.controls  # noqa: PT018
    return sample.excerpt.controls.during(frames)


def _box_shares(
    sample: TrainingSample, latents: Latents, with_actors: bool
) -> Float[Tensor, "vehicle view 1 time height width"]:
    """At the middle of each latent frame's video frames."""
    assert sample.excerpt is not None
    height, width = latents.shape[-2:]
    side = min(MASK_SIDE, sample.excerpt.frames.shape[3] // height)
    times = [max(TIME_STRIDE * time - TIME_STRIDE // 2, 0) for time in sample.latent_times]
    controls = _controls(sample, times)
    masks = box_masks(controls if with_actors else replace(controls, actors=None), side * height, side * width).float()
    return torch.unflatten(F.avg_pool2d(masks.flatten(0, 1), side), 0, masks.shape[:2])[:, :, None]
