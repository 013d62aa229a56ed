"""The frozen models around the denoiser: pixels and text in, latents and embeddings out."""

from dataclasses import replace
from typing import Any

import diffusers
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

import codrive.models.codec  # noqa: F401  # diffusers loads a saved component only from a module that is imported already
from codrive.models.backbones import family_name, family_named
from codrive.models.backbones.family import Family
from codrive.models.codec import PatchCodec, PixelCodec
from codrive.models.controls import Controls
from codrive.models.depth import DepthNet, pretrained_depth
from codrive.models.flow import Conditions, Prompt
from codrive.models.memory import Memory
from codrive.models.reprojection import Reprojection, reproject
from codrive.models.sizes import TIME_STRIDE, front_view

Frames = UInt8[np.ndarray, "vehicle view time height width 3"]
Pixels = Float[Tensor, "vehicle view 3 time height width"]  # in [-1, 1]
SceneLatents = Float[Tensor, "vehicle view channel time height width"]


def to_pixels(frames: Frames, device: torch.device | str = "cpu") -> Pixels:
    return rearrange(torch.tensor(frames, device=device), "n m t h w c -> n m c t h w") / 127.5 - 1


def to_frames(pixels: Pixels) -> Frames:
    levels = ((pixels.float() + 1) * 127.5).round().clamp(0, 255).byte()
    return rearrange(levels, "n m c t h w -> n m t h w c").cpu().numpy()


class EncodersMixin:
    """Either a pretrained backbone's encoders, or a small codec with any text encoder from transformers."""

    vae: Any
    text_encoder: Any
    tokenizer: Any
    text_encoder_2: Any
    tokenizer_2: Any
    image_encoder: Any
    feature_extractor: Any
    depth: Any
    painter: Any
    config: Any

    time_stride = TIME_STRIDE

    @property
    def encoders_family(self) -> type[Family]:
        """The family whose encoders these are. `Family` itself serves a small codec."""
        name = family_name(self.vae)
        return family_named(name) if name else Family

    @property
    def latent_side(self) -> int:
        return self.encoders_family.latent_side(self.vae)

    @torch.no_grad()
    def encode_video(self, pixels: Pixels) -> SceneLatents:
        """One view at a time, which bounds the memory."""
        encode = self.encoders_family.encode_view
        latents = torch.cat([encode(self.vae, view) for view in pixels.flatten(0, 1).split(1)])
        return latents.reshape(*pixels.shape[:2], *latents.shape[1:])

    @torch.no_grad()
    def decode_video(self, latents: SceneLatents) -> Frames:
        def decode(view: Tensor) -> np.ndarray:
            runs = self.encoders_family.decode_view(self.vae, view)
            return np.concatenate([to_frames(run[None])[0, 0] for run in runs])

        frames = np.stack([decode(view) for view in latents.flatten(0, 1).split(1)])
        return frames.reshape(*latents.shape[:2], *frames.shape[1:])

    @torch.no_grad()
    def encode_text(self, prompt: str) -> Prompt:
        text, glyphs = self.encoders_family.encode_text(self, prompt)
        return Prompt(text.float(), None if glyphs is None else glyphs.float())

    @torch.no_grad()
    def encode_images(self, first_frames: Pixels) -> Float[Tensor, "vehicle token width"] | None:
        """SigLIP sees each vehicle's middle view."""
        if self.image_encoder is None:
            return None
        images = [Image.fromarray(views[front_view(len(views)), 0]) for views in to_frames(first_frames)]
        embed = diffusers.HunyuanVideo15ImageToVideoPipeline._get_image_embeds
        return torch.as_tensor(
            embed(self.image_encoder, self.feature_extractor, images, self.image_encoder.device)
        ).float()

    @property
    def encodes_frames_apart(self) -> bool:
        """Whether a latent frame depends on its own video frames alone."""
        return isinstance(self.vae, PatchCodec | PixelCodec)

    @property
    def draws_actors(self) -> bool:
        return self.depth is not None and self.config["boxes"] and (self.config["actors"] or self.painter is not None)

    @torch.no_grad()
    def remember(self, frames: Pixels, controls: Controls) -> Memory | None:
        """A memory of one frame of each camera, if the model has a reprojection."""
        if self.depth is None:
            return None
        images = frames[:, :, :, 0].flatten(0, 1).to(self.depth.device)
        with torch.autocast(images.device.type, enabled=False):  # bf16 cannot hold geometry
            if isinstance(self.depth, DepthNet):
                depth = self.depth(images.to(self.depth.dtype), controls.cameras.intrinsics[0].flatten(0, 1))
            else:
                depth = pretrained_depth(self.depth, images)
            return Memory.of(images, depth.float(), self._with_drawn_actors(controls))

    @torch.no_grad()
    def reproject(self, first_frames: Pixels, controls: Controls, memory: Memory | None = None) -> Reprojection | None:
        """From the memory, which by default holds the first frames alone."""
        memory = memory or self.remember(first_frames, controls.during([0]))
        if memory is None:
            return None
        with torch.autocast(memory.layers.device.type, enabled=False):
            reprojection = reproject(
                memory, self._with_drawn_actors(controls), self.config["boxes"], self.config["reprojection_sources"]
            )
        reprojection.video[:, :, :, :1] = first_frames
        reprojection.masks[:, :, 0, 0] = 1
        return reprojection

    def _with_drawn_actors(self, controls: Controls) -> Controls:
        return controls if self.draws_actors else replace(controls, actors=None)

    def encode_reprojection(self, reprojection: Reprojection) -> SceneLatents:
        if isinstance(self.vae, PixelCodec):
            every_layer = torch.cat(
                [reprojection.video, reprojection.masks, reprojection.guides, reprojection.backdrop], dim=2
            )
            return torch.as_tensor(self.vae.fold(every_layer))
        latents = self.encode_video(reprojection.video)
        layers = reprojection.masks
        if self.config["actors"]:
            layers = torch.cat([layers, reprojection.actor_layers()], dim=2)
        pooled = F.interpolate(layers[:, :, :, :: self.time_stride].flatten(0, 1), latents.shape[3:], mode="area")
        return torch.cat([latents, pooled.unflatten(0, latents.shape[:2]).to(latents)], dim=2)

    def conditions(
        self, first_frames: Pixels, controls: Controls | None, prompt: Prompt, reprojection: Reprojection | None = None
    ) -> Conditions:
        """All that the denoiser is told about one scene."""
        reprojected = None
        images = self.encode_images(first_frames)
        if controls and (reprojection := reprojection or self.reproject(first_frames, controls)):
            reprojected = self.encode_reprojection(reprojection)[None]
        return Conditions(
            first=self.encode_video(first_frames)[None],
            prompts=[prompt],
            images=None if images is None else images[None],
            cameras=controls.cameras.every(self.time_stride) if controls else None,
            reprojected=reprojected,
        )
