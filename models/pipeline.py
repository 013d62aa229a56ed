"""Generation: first frames, cameras and a prompt in, a video for every camera out."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch
from diffusers import DiffusionPipeline, FlowMatchEulerDiscreteScheduler, ModelMixin, SchedulerMixin
from diffusers.utils.torch_utils import randn_tensor
from jaxtyping import Float, UInt8
from transformers import BaseImageProcessor, PreTrainedModel, PreTrainedTokenizerBase

from codrive.models.backbones import family_name, family_named
from codrive.models.cameras import Cameras
from codrive.models.depth import DepthNet
from codrive.models.encoders import EncodersMixin, Frames, Pixels, to_frames, to_pixels
from codrive.models.flow import Conditions, Latents, unpredicted_frames, velocity
from codrive.models.painter import Painter
from codrive.models.reprojection import MASKS, Reprojection
from codrive.models.transformer import CoDriveTransformer

PAINTED_PIXELS = 1 << 17  # at once
BACKBONE_ONLY = ("text_encoder_2", "tokenizer_2", "image_encoder", "feature_extractor")
SHARED = ("vae", "text_encoder", "tokenizer", "scheduler", *BACKBONE_ONLY)  # with diffusers' pipeline


@dataclass(frozen=True)
class Draft:
    """One scene's sampled latents, and what they were made from."""

    latents: Latents
    conditions: Conditions
    reprojection: Reprojection | None


class CoDrivePipeline(DiffusionPipeline, EncodersMixin):
    """`frames`, `height` and `width` are the trained size. `boxes` is for the reprojection, the rest for sampling."""

    # Before training there are only the encoders.
    _optional_components = ["depth", "painter", "transformer", *BACKBONE_ONLY]  # noqa: RUF012

    def __init__(
        self,
        vae: ModelMixin,
        text_encoder: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        scheduler: SchedulerMixin,
        transformer: CoDriveTransformer | None = None,
        depth: DepthNet | None = None,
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
        self.register_to_config(steps=steps, solver=solver, guidance=guidance, guide_every=guide_every, boxes=boxes)
        self.register_to_config(frames=frames, height=height, width=width)

    @classmethod
    def from_backbone(cls, stock: DiffusionPipeline, **options: Any) -> Self:
        """Wrap diffusers' pipeline of HunyuanVideo-1.5 or Wan2.2-TI2V. `options` are those of `CoDriveTransformer`."""
        if (family := family_name(stock)) is None:
            raise ValueError(f"{type(stock).__name__} is not an image-to-video pipeline of HunyuanVideo-1.5 or Wan")
        return cls(
            **{name: getattr(stock, name, None) for name in SHARED},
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
    ) -> Frames:
        """Generate one frame per pose in `cameras`, for every vehicle and view.

        Past the trained length it goes on chunk by chunk, each from the last frames of the one before.
        """
        images = np.asarray(first_frames)
        poses = cameras.world_from_camera
        parts: list[Frames] = []
        for start in range(0, max(poses.shape[1] - 1, 1), self.config["frames"] - 1):
            count = min(self.config["frames"], poses.shape[1] - start)
            latent_frames = math.ceil((count - 1) / self.time_stride) + 1
            # The last pose is held to fill the last latent frame.
            times = torch.arange((latent_frames - 1) * self.time_stride + 1).clamp(max=count - 1) + start
            chunk = replace(cameras, world_from_camera=poses[:, times])
            self.check_inputs(images, chunk)
            first = to_pixels(images[:, :, None], self.device)
            video = self.video_of(self.draft(first, chunk, prompt, steps, guidance, generator))
            parts.append(video[:, :, bool(parts) : count])
            images = video[:, :, count - 1]
        return np.concatenate(parts, axis=2)

    def draft(
        self,
        first_frames: Pixels,
        cameras: Cameras,
        prompt: str,
        steps: int | None = None,
        guidance: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Draft:
        reprojection = self.reproject(first_frames, cameras)
        conditions = self.conditions(first_frames, cameras, prompt, reprojection)
        latent_frames = (cameras.world_from_camera.shape[1] - 1) // self.time_stride + 1
        return Draft(self.sample(conditions, latent_frames, steps, guidance, generator), conditions, reprojection)

    @torch.no_grad()
    def sample(
        self,
        conditions: Conditions,
        latent_frames: int,
        steps: int | None = None,
        guidance: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Latents:
        """Guided against the empty prompt with the first frames and the cameras kept."""
        steps = self.config["steps"] if steps is None else steps
        guidance = self.config["guidance"] if guidance is None else guidance
        if isinstance(conditions.cameras, Cameras):
            conditions = replace(conditions, cameras=self.transformer.prepare_cameras(conditions.cameras))
        unprompted = None if guidance == 1 else replace(conditions, prompts=[self.encode_text("")])

        first = conditions.first
        latents = randn_tensor((*first.shape[:4], latent_frames, *first.shape[5:]), generator, first.device)
        self.transformer.family.set_timesteps(self.scheduler, steps, first.device)
        # Wan's scheduler, UniPC, is a multistep solver itself.
        multistep = self.config["solver"] == "multistep" and isinstance(self.scheduler, FlowMatchEulerDiscreteScheduler)
        half_precision = self.transformer.dtype != torch.float32
        step_sizes = -self.scheduler.sigmas.diff()
        guidance_delta = torch.zeros_like(latents)
        previous_velocity = None
        for step, timestep in enumerate(self.progress_bar(self.scheduler.timesteps)):
            time = timestep[None] / 1000
            with torch.autocast(first.device.type, self.transformer.dtype) if half_precision else nullcontext():
                prompted = velocity(self.transformer, latents, time, conditions).float()
                if unprompted is not None and step % self.config["guide_every"] == 0:
                    plain = velocity(self.transformer, latents, time, unprompted).float()
                    guidance_delta = (guidance - 1) * (prompted - plain)
            guided = prompted + guidance_delta
            slope = guided
            if multistep and previous_velocity is not None:  # Adams-Bashforth
                slope = guided + (guided - previous_velocity) * step_sizes[step] / (2 * step_sizes[step - 1])
            latents = self.scheduler.step(slope, timestep, latents, return_dict=False)[0]
            previous_velocity = guided
        given = min(unpredicted_frames(self.transformer, conditions), first.shape[4])
        latents[:, :, :, :, :given] = first[:, :, :, :, :given]
        return cast(torch.Tensor, latents)

    @torch.no_grad()
    def video_of(self, draft: Draft) -> Frames:
        latents = draft.latents
        reprojection = draft.reprojection
        if self.painter is None or reprojection is None:
            return self.decode_video(latents[0])
        views = []
        for layers in self.painter_inputs(draft):
            frames = max(PAINTED_PIXELS // math.prod(layers.shape[2:]), 1)
            views.append(torch.cat([self.painter(part) for part in layers.split(frames)]).transpose(0, 1))
        painted = torch.stack(views).unflatten(0, latents.shape[1:3])
        return to_frames(torch.cat([reprojection.video[:, :, :, :1], painted], dim=3))

    def painter_inputs(self, draft: Draft) -> Iterator[Float[torch.Tensor, "time layer height width"]]:
        """For each camera in turn, from frame 1 on."""
        latents = draft.latents
        reprojection = draft.reprojection
        assert reprojection and draft.conditions.reprojected is not None  # noqa: PT018
        coded = draft.conditions.reprojected[0, :, :, :-MASKS]
        decoded = [to_pixels(self.decode_video(each), reprojection.video.device) for each in (latents[0], coded)]
        # In the order of `painter.LAYERS`, which saved painters depend on.
        layers = (*decoded, reprojection.video, reprojection.masks, reprojection.guides)
        for camera in np.ndindex(*coded.shape[:2]):
            yield torch.cat([layer[camera][:, 1:] for layer in layers]).transpose(0, 1)

    def check_inputs(self, first_frames: np.ndarray, cameras: Cameras) -> None:
        if first_frames.ndim != 5 or first_frames.shape[-1] != 3 or first_frames.dtype != np.uint8:
            raise ValueError(
                f"first_frames must be uint8 [vehicle, view, height, width, 3], "
                f"not {first_frames.dtype} {first_frames.shape}"
            )
        scenes, frames, *rig = cameras.world_from_camera.shape[:4]
        if scenes != 1 or tuple(rig) != first_frames.shape[:2]:
            raise ValueError(
                f"cameras must be one scene of {first_frames.shape[:2]} vehicles and views, like first_frames"
            )
        if (frames - 1) % self.time_stride:
            raise ValueError(f"cameras hold {frames} poses, and the codec needs {self.time_stride}k+1")
        multiple = self.latent_side * self.transformer.family.patch[1]
        if first_frames.shape[2] % multiple or first_frames.shape[3] % multiple:
            raise ValueError(
                f"the images are {first_frames.shape[2:4]}; height and width must be multiples of {multiple}"
            )
        if not (cameras.world_from_camera.isfinite().all() and cameras.intrinsics.isfinite().all()):
            raise ValueError("the cameras hold NaN or infinite values")
