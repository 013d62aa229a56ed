"""Generation: first frames, cameras and a prompt in, a video for every camera out."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from diffusers import DiffusionPipeline, FlowMatchEulerDiscreteScheduler, ModelMixin, SchedulerMixin
from jaxtyping import UInt8
from transformers import BaseImageProcessor, PreTrainedModel, PreTrainedTokenizerBase

from codrive.models.attention import ContextCache
from codrive.models.backbones import family_name, family_named
from codrive.models.cameras import Cameras
from codrive.models.controls import Boxes, Colours, Controls, Mounts
from codrive.models.depth import DepthNet
from codrive.models.encoders import EncodersMixin, Frames, to_frames, to_pixels
from codrive.models.flow import Conditions, Latents, unpredicted_frames, velocity, white_noise
from codrive.models.painter import Painter
from codrive.models.paints import prompted_paints
from codrive.models.reprojection import MASKS, Reprojection
from codrive.models.rollout import Rollout
from codrive.models.transformer import CoDriveTransformer

BACKBONE_ONLY = ("text_encoder_2", "tokenizer_2", "image_encoder", "feature_extractor")
SHARED = ("vae", "text_encoder", "tokenizer", "scheduler", *BACKBONE_ONLY)  # with diffusers' pipeline


class CoDrivePipeline(DiffusionPipeline, EncodersMixin):
    """`steps` to `guide_every` set the sampler, the next three the reprojection, and the rest the trained size."""

    # Before training there are only the encoders.
    _optional_components = ["depth", "painter", "transformer", *BACKBONE_ONLY]  # noqa: RUF012

    def __init__(
        self,
        vae: ModelMixin,
        text_encoder: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        scheduler: SchedulerMixin,
        transformer: CoDriveTransformer | None = None,
        depth: DepthNet | PreTrainedModel | None = None,
        painter: Painter | None = None,
        text_encoder_2: PreTrainedModel | None = None,
        tokenizer_2: PreTrainedTokenizerBase | None = None,
        image_encoder: PreTrainedModel | None = None,
        feature_extractor: BaseImageProcessor | None = None,
        steps: int = 50,
        solver: str = "euler",
        guidance: float = 6.0,
        guide_every: int = 1,
        boxes: bool = True,
        actors: bool = False,
        reprojection_sources: int = 6,
        frames: int = 61,
        height: int = 384,
        width: int = 640,
    ) -> None:
        super().__init__()
        if solver not in ("euler", "multistep"):
            raise ValueError(f"solver must be euler or multistep, not {solver}")
        self.register_modules(
            vae=vae,
            text_encoder=text_encoder,
            tokenizer=tokenizer,
            scheduler=scheduler,
            transformer=transformer,
            depth=depth,
            painter=painter,
            text_encoder_2=text_encoder_2,
            tokenizer_2=tokenizer_2,
            image_encoder=image_encoder,
            feature_extractor=feature_extractor,
        )
        self.register_to_config(steps=steps, solver=solver, guidance=guidance, guide_every=guide_every)
        self.register_to_config(boxes=boxes, actors=actors, reprojection_sources=reprojection_sources)
        self.register_to_config(frames=frames, height=height, width=width)

    @classmethod
    def from_backbone(cls, stock: DiffusionPipeline, **options: Any) -> Self:
        """Wrap diffusers' pipeline of HunyuanVideo-1.5 or Wan2.2-TI2V. `options` are those of `CoDriveTransformer`."""
        if (family := family_name(stock)) is None:
            raise ValueError(f"{type(stock).__name__} is not an image-to-video pipeline of HunyuanVideo-1.5 or Wan")
        shared: dict[str, Any] = {name: getattr(stock, name, None) for name in SHARED}
        return cls(
            **shared,
            transformer=CoDriveTransformer.from_backbone(stock.transformer, **options),
            guidance=family_named(family).stock_guidance(stock),
        )

    def __call__(
        self,
        first_frames: UInt8[np.ndarray, "vehicle view height width 3"],
        cameras: Cameras,
        prompt: str = "",
        steps: int | None = None,
        guidance: float | None = None,
        generator: torch.Generator | None = None,
        *,
        actors: Boxes | None = None,
        vehicle_from_camera: Mounts | None = None,
        vehicle_colours: Colours | None = None,
    ) -> Frames:
        """Generate one frame per pose in `cameras`, for every vehicle and view.

        A causal model goes one latent frame at a time, and any other as many frames as it was trained on.
        """
        images = np.asarray(first_frames)
        controls = Controls(cameras, actors, vehicle_from_camera)
        self.check_inputs(images, controls)
        at_once = self.time_stride if self.transformer.config["causal"] else self.config["frames"] - 1
        first = to_pixels(images[:, :, None], self.device)
        text = self.encode_text(prompt)
        rollout = Rollout(self, first, controls.during([0]), text, generator, at_once, steps, guidance)
        rollout.paint_unseen(_vehicle_colours(len(images), prompt, vehicle_colours))
        steps_of_rollout = [slice(start, start + at_once) for start in range(1, len(controls), at_once)]
        if not steps_of_rollout:
            return images[:, :, None].copy()
        opening, *later = (rollout.advance(controls.during(times)) for times in self.progress_bar(steps_of_rollout))
        return np.concatenate([opening, *(frames[:, :, 1:] for frames in later)], axis=2)

    def start(
        self,
        first_frames: UInt8[np.ndarray, "vehicle view height width 3"],
        cameras: Cameras,
        prompt: str = "",
        actors: Boxes | None = None,
        seed: int = 0,
        vehicle_from_camera: Mounts | None = None,
        vehicle_colours: Colours | None = None,
    ) -> Rollout:
        """Begin a drive whose poses are not known in advance. `cameras` and `actors` are those of the first frame."""
        images = np.asarray(first_frames)
        controls = Controls(cameras, actors, vehicle_from_camera)
        self.check_inputs(images, controls)
        if len(controls) != 1:
            raise ValueError(f"a rollout starts from one pose of each camera, not {len(controls)}")
        first = to_pixels(images[:, :, None], self.device)
        generator = torch.Generator().manual_seed(seed)
        rollout = Rollout(self, first, controls, self.encode_text(prompt), generator, self.time_stride)
        rollout.paint_unseen(_vehicle_colours(len(images), prompt, vehicle_colours))
        return rollout

    @torch.no_grad()
    def sample(
        self,
        conditions: Conditions,
        latent_frames: int,
        steps: int | None = None,
        guidance: float | None = None,
        generator: torch.Generator | None = None,
        cached: bool = True,
        noise: Latents | None = None,
    ) -> Latents:
        """Guided against the empty prompt with the first frames and the cameras kept.

        With `cached`, a causal model computes its context's keys and values only in the first pass.
        """
        model = self.transformer
        steps = self.config["steps"] if steps is None else steps
        guidance = self.config["guidance"] if guidance is None else guidance
        if isinstance(conditions.cameras, Cameras):
            conditions = replace(conditions, cameras=model.prepare_cameras(conditions.cameras))
        unprompted = None if guidance == 1 else replace(conditions, prompts=[self.encode_text("")])
        prompted_cache = ContextCache() if cached and model.context else None
        plain_cache = prompted_cache and ContextCache()

        first = conditions.first
        latents = white_noise(first, latent_frames, generator) if noise is None else noise
        scheduler = copy.copy(self.scheduler)  # it counts its steps, and several threads may sample
        model.family.set_timesteps(scheduler, steps, first.device)
        # Wan's scheduler, UniPC, is a multistep solver itself.
        multistep = self.config["solver"] == "multistep" and isinstance(scheduler, FlowMatchEulerDiscreteScheduler)
        half_precision = model.dtype != torch.float32
        step_sizes = -scheduler.sigmas.diff()
        guidance_delta = torch.zeros_like(latents)
        previous_velocity = None
        timesteps = scheduler.timesteps if model.config["causal"] else self.progress_bar(scheduler.timesteps)
        for step, timestep in enumerate(timesteps):
            time = timestep[None] / 1000
            with torch.autocast(first.device.type, model.dtype) if half_precision else nullcontext():
                prompted = velocity(model, latents, time, conditions, prompted_cache).float()
                if unprompted is not None and step % self.config["guide_every"] == 0:
                    plain = velocity(model, latents, time, unprompted, plain_cache).float()
                    guidance_delta = (guidance - 1) * (prompted - plain)
            guided = prompted + guidance_delta
            slope = guided
            if multistep and previous_velocity is not None:  # Adams-Bashforth
                slope = guided + (guided - previous_velocity) * step_sizes[step] / (2 * step_sizes[step - 1])
            latents = scheduler.step(slope, timestep, latents, return_dict=False)[0]
            previous_velocity = guided
        given = min(unpredicted_frames(model, conditions), first.shape[4])
        latents[:, :, :, :, :given] = first[:, :, :, :, :given]
        return latents

    @torch.no_grad()
    def video_of(self, latents: Latents, conditions: Conditions, reprojection: Reprojection | None) -> Frames:
        video = self.decode_video(latents[0])
        if self.painter is None or reprojection is None or conditions.reprojected is None:
            return video
        coded = self.decode_video(conditions.reprojected[0, :, :, :-MASKS])
        decoded = [to_pixels(frames, self.device) for frames in (video, coded)]
        return to_frames(self.painter.finish(*decoded, reprojection))

    def check_inputs(self, first_frames: np.ndarray, controls: Controls) -> None:
        if first_frames.ndim != 5 or first_frames.shape[-1] != 3 or first_frames.dtype != np.uint8:
            raise ValueError(
                f"first_frames must be uint8 [vehicle, view, height, width, 3], "
                f"not {first_frames.dtype} {first_frames.shape}"
            )
        multiple = self.latent_side * self.transformer.family.patch[1]
        if first_frames.shape[2] % multiple or first_frames.shape[3] % multiple:
            raise ValueError(
                f"the images are {first_frames.shape[2:4]}; height and width must be multiples of {multiple}"
            )
        controls.check(rig=first_frames.shape[:2])
        if controls.actors and not self.draws_actors:
            raise ValueError("this model cannot draw actors: it was trained without model.actors")


def _vehicle_colours(vehicles: int, prompt: str, given: Colours | None) -> Colours:
    """Those that are given, and for the others the prompt's."""
    paints = prompted_paints(prompt, vehicles)
    prompted = torch.tensor(paints) / 255 if paints else torch.full((vehicles, 3), torch.nan)
    if given is None:
        return prompted
    if given.shape != prompted.shape:
        raise ValueError(f"vehicle_colours must be {tuple(prompted.shape)}, not {tuple(given.shape)}")
    return torch.where(given.isnan(), prompted, given.to(prompted))
