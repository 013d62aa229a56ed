"""The frozen models around the denoiser: pixels and text in, latents and embeddings out."""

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
from codrive.models.cameras import Cameras
from codrive.models.flow import Conditions, Prompt
from codrive.models.reprojection import Reprojection, reproject
from codrive.models.sizes import TIME_STRIDE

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
        return family_named(name) if name else Family  # type: ignore[type-abstract]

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
        images = [Image.fromarray(views[len(views) // 2, 0]) for views in to_frames(first_frames)]
        embed = diffusers.HunyuanVideo15ImageToVideoPipeline._get_image_embeds
        return torch.as_tensor(
            embed(self.image_encoder, self.feature_extractor, images, self.image_encoder.device)
        ).float()

    @torch.no_grad()
    def reproject(self, first_frames: Pixels, cameras: Cameras) -> Reprojection | None:
        if self.depth is None:
            return None
        images = first_frames[:, :, :, 0].to(self.depth.device)
        depth = self.depth(images.flatten(0, 1).to(self.depth.dtype), cameras.intrinsics[0].flatten(0, 1))
        depth = depth.float().unflatten(0, images.shape[:2])
        return reproject(images, depth, cameras, self.config["boxes"], guided=self.painter is not None)

    def encode_reprojection(self, reprojection: Reprojection) -> SceneLatents:
        latents = self.encode_video(reprojection.video)
        masks = F.interpolate(
            reprojection.masks[:, :, :, :: self.time_stride].flatten(0, 1), latents.shape[3:], mode="area"
        )
        return torch.cat([latents, masks.unflatten(0, latents.shape[:2]).to(latents)], dim=2)

    def conditions(
        self, first_frames: Pixels, cameras: Cameras | None, prompt: str, reprojection: Reprojection | None = None
    ) -> Conditions:
        """All that the denoiser is told about one scene. `cameras` has a pose for every video frame."""
        reprojected = None
        images = self.encode_images(first_frames)
        if cameras and (reprojection := reprojection or self.reproject(first_frames, cameras)):
            reprojected = self.encode_reprojection(reprojection)[None]
        return Conditions(
            first=self.encode_video(first_frames)[None],
            prompts=[self.encode_text(prompt)],
            images=None if images is None else images[None],
            cameras=cameras.every(self.time_stride) if cameras is not None else None,
            reprojected=reprojected,
        )
