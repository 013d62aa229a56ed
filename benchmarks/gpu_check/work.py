"""A preset's training and generation, on random weights and data, on any device or on tensors without memory."""

from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.inputs import CAPTION_TOKENS, scattered_cameras
from codrive.models import CoDriveTransformer
from codrive.models.flow import Conditions, Latents, Prompt, flow_loss
from codrive.models.sizes import latent_frames
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Shape
from codrive.pipeline.train.model import empty_model
from codrive.pipeline.train.optimizers import Updater
from codrive.pipeline.train.sharding import distribute

LATENT_SIDE = 16


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=0.5 / weight[0].numel() ** 0.5)
        else:
            weight.fill_(1 if name.endswith("weight") else 0)


def random_denoiser(config: dict[str, Any], lora_rank: int, device: torch.device, half: bool) -> CoDriveTransformer:
    """As training builds it: frozen weights in bf16, and trained ones in fp32."""
    model = empty_model(config, lora_rank, torch.bfloat16 if half else torch.float32)
    model.to_empty(device=device)
    randomise(model)
    return model


def random_scene(
    model: CoDriveTransformer, vehicles: int, views: int, shape: Shape, cameras: bool = True
) -> tuple[Latents, Conditions]:
    family = model.family
    frames = latent_frames(shape.frames)
    size = (frames, shape.height // LATENT_SIDE, shape.width // LATENT_SIDE)
    latents = torch.randn(1, vehicles, views, family.channels, *size, device=model.device)
    has_images = "image_embeds" in family.extra_arguments
    text = torch.randn(CAPTION_TOKENS, family.config["text_embed_dim" if has_images else "text_dim"])
    conditions = Conditions(
        first=latents[:, :, :, :, :1],
        prompts=[Prompt(text)],
        cameras=scattered_cameras(frames, vehicles, views) if cameras else None,
        images=torch.randn(1, vehicles, 729, 1152, device=model.device) if has_images else None,
    )
    return latents, conditions


@dataclass
class PresetTrainer:
    model: CoDriveTransformer
    params: Params
    half: bool

    def __post_init__(self) -> None:
        distribute(self.model, self.params.runtime.training, self.model.device, self.half)
        self.updater = Updater(self.model.train(), self.params.train.recipe)

    def accumulate(self, latents: Latents, conditions: Conditions) -> torch.Tensor:
        """One sample's forward and backward pass."""
        time = latents.new_full((1,), 0.5)
        with torch.autocast(latents.device.type, torch.bfloat16, self.half):
            loss = flow_loss(self.model, latents, torch.randn_like(latents), time, conditions).sum()
        loss.backward()
        return loss.detach()

    def update(self) -> None:
        self.updater.update(0, 1e-5)
