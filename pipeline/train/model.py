"""The model that a stage starts from."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file

from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.params.training import Model


def new_model(
    settings: Model, encoders: Path, empty_prompt: Path, latent_scale: float, seed: int
) -> CoDriveTransformer:
    channels = json.loads((encoders / "vae" / "config.json").read_text())["latent_channels"]
    size = settings.backbone
    backbone = {
        "in_channels": 2 * channels + 1,
        "out_channels": channels,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_width,
        "num_layers": size.blocks,
        "num_refiner_layers": 0,
        "mlp_ratio": size.mlp_ratio,
        "text_embed_dim": load_file(empty_prompt)["text"].shape[1],
        "text_embed_2_dim": 1,  # small models have no glyph or image encoder
        "image_embed_dim": 1,
        "rope_axes_dim": [size.head_width // 4, 3 * size.head_width // 8, 3 * size.head_width // 8],
    }
    torch.manual_seed(seed)
    return CoDriveTransformer.from_scratch(backbone, latent_scale, **settings.model_dump(exclude={"backbone"}))
