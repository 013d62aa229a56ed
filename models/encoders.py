"""The frozen models around the denoiser: pixels and text in, latents and embeddings out."""

from typing import Any, cast

import diffusers
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.models.codec import PatchCodec
from codrive.models.flow import Conditions, Prompt
from codrive.models.reprojection import Reprojection, reproject
from codrive.models.streaming import in_chunks

CHUNK = 24 * 40  # latents that the VAE works on at once: one latent frame at the paper's size, more of a smaller one
Frames = UInt8[np.ndarray, "vehicle view time height width 3"]
Pixels = Float[Tensor, "vehicle view 3 time height width"]  # in [-1, 1]
SceneLatents = Float[Tensor, "vehicle view channel time height width"]


def to_pixels(frames: Frames, device: torch.device | str = "cpu") -> Pixels:
    return rearrange(torch.tensor(frames, device=device), "n m t h w c -> n m c t h w") / 127.5 - 1


def to_frames(pixels: Pixels) -> Frames:
    levels = ((pixels.float() + 1) * 127.5).round().clamp(0, 255).byte()
    return rearrange(levels, "n m c t h w -> n m t h w c").cpu().numpy()


def _frames_at_once(video: Tensor, latent_side: int) -> int:
    return max(CHUNK * latent_side**2 // (video.shape[-2] * video.shape[-1]), 1)


class EncodersMixin:
    """Either HunyuanVideo-1.5's encoders, or a `PatchCodec` with any text encoder from transformers."""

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

    @property
    def time_stride(self) -> int:
        return int(self.vae.config.temporal_compression_ratio)

    @torch.no_grad()
    def encode_video(self, pixels: Pixels) -> SceneLatents:
        """One view at a time, and with the backbone's VAE a few frames at a time, which bounds the memory."""

        def encode(view: Tensor) -> Any:
            if isinstance(self.vae, PatchCodec):
                return self.vae.encode(view.to(self.vae.device, self.vae.dtype)).latent_dist.mode()
            frames = self.time_stride * _frames_at_once(view, self.vae.config.spatial_compression_ratio)
            means_and_spreads = torch.cat(list(in_chunks(self.vae.encoder, view, frames)), dim=2)
            return means_and_spreads.chunk(2, dim=1)[0]

        latents = torch.cat([encode(view) for view in pixels.flatten(0, 1).split(1)]).float()
        return cast(Tensor, (latents * self.vae.config.scaling_factor).unflatten(0, pixels.shape[:2]))

    @torch.no_grad()
    def decode_video(self, latents: SceneLatents) -> Frames:
        def decode(view: Tensor) -> np.ndarray:
            whole = isinstance(self.vae, PatchCodec)
            chunks = (
                [self.vae.decode(view).sample] if whole else in_chunks(self.vae.decoder, view, _frames_at_once(view, 1))
            )
            return np.concatenate([to_frames(chunk[None])[0, 0] for chunk in chunks])

        views = (latents.flatten(0, 1) / self.vae.config.scaling_factor).to(self.vae.device, self.vae.dtype).split(1)
        frames = np.stack([decode(view) for view in views])
        return frames.reshape(*latents.shape[:2], *frames.shape[1:])

    @torch.no_grad()
    def encode_text(self, prompt: str) -> Prompt:
        device = self.text_encoder.device
        if self.text_encoder_2 is None:
            tokens = self.tokenizer(prompt, truncation=True, return_tensors="pt").to(device)
            return Prompt(self.text_encoder(**tokens).last_hidden_state[0].float())
        stock = diffusers.HunyuanVideo15ImageToVideoPipeline
        text, real = stock._get_mllm_prompt_embeds(self.text_encoder, self.tokenizer, prompt, device)
        glyphs, quoted = stock._get_byt5_prompt_embeds(self.tokenizer_2, self.text_encoder_2, prompt, device)
        return Prompt(text[real.bool()].float(), glyphs[quoted.bool()].float() if quoted.any() else None)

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
