"""The model that a stage starts from."""

import json
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file

from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline import layout
from codrive.pipeline.params.training import Backbone


def start_model(plan: Path, previous: Path | None, encoders: Path, seed: int) -> CoDriveTransformer:
    """`plan` is the stage's file from the select stage."""
    settings = json.loads(plan.read_text())
    if previous:
        return cast(
            CoDriveTransformer, CoDriveTransformer.from_pretrained(previous).with_options(**settings["options"])
        )
    channels = json.loads((encoders / "vae" / "config.json").read_text())["latent_channels"]
    size = Backbone(**settings["backbone"])
    backbone = {
        "in_channels": 2 * channels + 1,
        "out_channels": channels,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_width,
        "num_layers": size.blocks,
        "num_refiner_layers": 0,
        "mlp_ratio": size.mlp_ratio,
        "text_embed_dim": load_file(encoders / layout.EMPTY_PROMPT.name)["text"].shape[1],
        "text_embed_2_dim": 1,  # small models have no glyph or image encoder
        "image_embed_dim": 1,
        "rope_axes_dim": [size.head_width // 4, 3 * size.head_width // 8, 3 * size.head_width // 8],
    }
    torch.manual_seed(seed)
    return cast(
        CoDriveTransformer, CoDriveTransformer.from_scratch(backbone, settings["latent_scale"], **settings["options"])
    )
