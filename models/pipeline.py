"""Generation: first frames, cameras and a prompt in, a video for every camera out."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from diffusers import DiffusionPipeline, FlowMatchEulerDiscreteScheduler, ModelMixin
from diffusers.utils.torch_utils import randn_tensor
from jaxtyping import UInt8
from transformers import BaseImageProcessor, PreTrainedModel, PreTrainedTokenizerBase

from codrive.models.cameras import Cameras
from codrive.models.depth import DepthNet
from codrive.models.encoders import EncodersMixin, Frames, to_frames, to_pixels
from codrive.models.flow import Conditions, Latents, velocity
from codrive.models.reprojection import MASKS, Reprojection
from codrive.models.transformer import CoDriveTransformer

BACKBONE_ONLY = ("text_encoder_2", "tokenizer_2", "image_encoder", "feature_extractor")
SHARED = ("vae", "text_encoder", "tokenizer", "scheduler", *BACKBONE_ONLY)  # with diffusers' pipeline


class CoDrivePipeline(DiffusionPipeline, EncodersMixin):
    """`frames`, `height` and `width` are the trained size. The other settings are the sampler's."""

    # Before training there are only the encoders.
    _optional_components = ["depth", "transformer", *BACKBONE_ONLY]  # noqa: RUF012

    def __init__(
        self,
        vae: ModelMixin,
        text_encoder: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        scheduler: FlowMatchEulerDiscreteScheduler,
        transformer: CoDriveTransformer | None = None,
        depth: DepthNet | None = None,
        text_encoder_2: PreTrainedModel | None = None,
        tokenizer_2: PreTrainedTokenizerBase | None = None,
        image_encoder: PreTrainedModel | None = None,
        feature_extractor: BaseImageProcessor | None = None,
        steps: int = 50,
        solver: str = "euler",
        guidance: float = 6.0,
        guide_every: int = 1,
        detail: bool = False,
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
            text_encoder_2=text_encoder_2,
            tokenizer_2=tokenizer_2,
            image_encoder=image_encoder,
            feature_extractor=feature_extractor,
        )
        self.register_to_config(steps=steps, solver=solver, guidance=guidance, guide_every=guide_every, detail=detail)
        self.register_to_config(frames=frames, height=height, width=width)

    @classmethod
    def from_backbone(cls, stock: DiffusionPipeline, **options: Any) -> Self:
        """Wrap a `HunyuanVideo15ImageToVideoPipeline`. `options` are those of `CoDriveTransformer`."""
        return cls(
            **{name: getattr(stock, name) for name in SHARED},
            transformer=CoDriveTransformer.from_backbone(stock.transformer, **options),
            guidance=stock.guider.guidance_scale,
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
        images, poses = np.asarray(first_frames), cameras.world_from_camera
        parts: list[Frames] = []
        for start in range(0, max(poses.shape[1] - 1, 1), self.config["frames"] - 1):
            count = min(self.config["frames"], poses.shape[1] - start)
            latent_frames = math.ceil((count - 1) / self.time_stride) + 1
            # The last pose is held to fill the last latent frame.
            times = torch.arange((latent_frames - 1) * self.time_stride + 1).clamp(max=count - 1) + start
            chunk = replace(cameras, world_from_camera=poses[:, times])
            self.check_inputs(images, chunk)
            first = to_pixels(images[:, :, None], self.device)
            reprojection = self.reproject(first, chunk)
            conditions = self.conditions(first, chunk, prompt, reprojection)
            latents = self.sample(conditions, latent_frames, steps, guidance, generator)
            video = self.video_of(latents, conditions, reprojection)
            parts.append(video[:, :, bool(parts) : count])
            images = video[:, :, count - 1]
        return np.concatenate(parts, axis=2)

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
        self.scheduler.set_timesteps(sigmas=np.linspace(1, 0, steps + 1)[:-1], device=first.device)
        half_precision = self.transformer.dtype != torch.float32
        lengths, push, before = -self.scheduler.sigmas.diff(), torch.zeros_like(latents), None
        for step, timestep in enumerate(self.progress_bar(self.scheduler.timesteps)):
            time = timestep[None] / 1000
            with torch.autocast(first.device.type, self.transformer.dtype) if half_precision else nullcontext():
                direction = velocity(self.transformer, latents, time, conditions).float()
                if unprompted is not None and step % self.config["guide_every"] == 0:
                    push = (guidance - 1) * (direction - velocity(self.transformer, latents, time, unprompted).float())
            slope = direction = direction + push
            if self.config["solver"] == "multistep" and before is not None:  # Adams-Bashforth
                slope = direction + (direction - before) * lengths[step] / (2 * lengths[step - 1])
            latents, before = self.scheduler.step(slope, timestep, latents, return_dict=False)[0], direction
        return cast(torch.Tensor, latents)

    def video_of(self, latents: Latents, conditions: Conditions, reprojection: Reprojection | None) -> Frames:
        """With `detail`, what the codec loses of the reprojection is added back."""
        video = self.decode_video(latents[0])
        if not (self.config["detail"] and reprojection and conditions.reprojected is not None):
            return video
        coded = self.decode_video(conditions.reprojected[0, :, :, :-MASKS])
        return np.asarray((video.astype(np.int16) + to_frames(reprojection.video) - coded).clip(0, 255), np.uint8)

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
        multiple = self.vae.config.spatial_compression_ratio * self.transformer.backbone_config.patch_size
        if first_frames.shape[2] % multiple or first_frames.shape[3] % multiple:
            raise ValueError(
                f"the images are {first_frames.shape[2:4]}; height and width must be multiples of {multiple}"
            )
        if not (cameras.world_from_camera.isfinite().all() and cameras.intrinsics.isfinite().all()):
            raise ValueError("the cameras hold NaN or infinite values")
