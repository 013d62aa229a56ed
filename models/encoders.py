"""The frozen models around the denoiser: pixels and text in, latents and embeddings out."""

from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, UInt8
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.models.flow import Conditions
from codrive.models.reprojection import Reprojection, reproject

Frames = UInt8[np.ndarray, "vehicle view time height width 3"]
Pixels = Float[Tensor, "vehicle view 3 time height width"]  # in [-1, 1]
SceneLatents = Float[Tensor, "vehicle view channel time height width"]


def to_pixels(frames: Frames, device: torch.device | str = "cpu") -> Pixels:
    return rearrange(torch.tensor(frames, device=device), "n m t h w c -> n m c t h w") / 127.5 - 1


def to_frames(pixels: Pixels) -> Frames:
    levels = ((pixels.float() + 1) * 127.5).round().clamp(0, 255).byte()
    return rearrange(levels, "n m c t h w -> n m t h w c").cpu().numpy()


class EncodersMixin:
    """`vae` is a `PatchCodec` or HunyuanVideo-1.5's VAE; `text_encoder` is any encoder from transformers."""

    vae: Any
    text_encoder: Any
    tokenizer: Any
    depth: Any

    @property
    def time_stride(self) -> int:
        return int(self.vae.config.temporal_compression_ratio)

    @torch.no_grad()
    def encode_video(self, pixels: Pixels) -> SceneLatents:
        """One view at a time, which bounds the memory."""
        views = pixels.flatten(0, 1).to(self.vae.device, self.vae.dtype).split(1)
        latents = torch.cat([self.vae.encode(view).latent_dist.mode() for view in views])
        return cast(
            Tensor, torch.as_tensor(latents.float() * self.vae.config.scaling_factor).unflatten(0, pixels.shape[:2])
        )

    @torch.no_grad()
    def decode_video(self, latents: SceneLatents) -> Frames:
        views = (latents.flatten(0, 1) / self.vae.config.scaling_factor).to(self.vae.device, self.vae.dtype).split(1)
        frames = np.concatenate([to_frames(self.vae.decode(view).sample[None])[0] for view in views])
        return frames.reshape(*latents.shape[:2], *frames.shape[1:])

    @torch.no_grad()
    def encode_text(self, prompt: str) -> Float[Tensor, "token width"]:
        """Without padding, and cut at the tokenizer's `model_max_length`."""
        tokens = self.tokenizer(prompt, truncation=True, return_tensors="pt").to(self.text_encoder.device)
        return torch.as_tensor(self.text_encoder(**tokens).last_hidden_state[0]).float()

    @torch.no_grad()
    def reproject(self, first_frames: Pixels, cameras: Cameras) -> Reprojection:
        images = first_frames[:, :, :, 0].to(self.depth.device)
        depth = self.depth(images.flatten(0, 1).to(self.depth.dtype), cameras.intrinsics[0].flatten(0, 1))
        return reproject(images, depth.float().unflatten(0, images.shape[:2]), cameras)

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
        text = self.encode_text(prompt)[None]
        reprojected = None
        if cameras is not None and self.depth is not None:
            reprojected = self.encode_reprojection(reprojection or self.reproject(first_frames, cameras))[None]
        return Conditions(
            first=self.encode_video(first_frames)[None],
            text=text,
            text_mask=torch.ones(text.shape[:2], dtype=torch.bool, device=text.device),
            cameras=cameras.every(self.time_stride) if cameras is not None else None,
            reprojected=reprojected,
        )
