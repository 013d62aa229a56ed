"""What is known of each pretrained backbone without its weights: its sizes, and its licence."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

TextPath = Literal["joint", "cross", "none"]  # a stream of its own in the video's attention; cross-attention; neither


@dataclass(frozen=True)
class Pretrained:
    family: str
    title: str
    licence: str
    pipelines: tuple[str, ...]  # the classes that its model_index.json may name
    denoiser_class: str
    denoiser: Mapping[str, Any]  # the published sizes, as arguments of that class
    vae: Mapping[str, Any]
    token_side: int  # in pixels
    text_path: TextPath
    condition_tokens: int
    saved_widths: float  # that a block keeps of each token for its backward pass, in bf16
    embedding_megabytes: float  # of a clip's cached text and image tokens
    download_gigabytes: float
    text_gigabytes: float  # the text and image encoders in bf16
    vae_gigabytes: float  # in bf16
    vae_bytes_a_pixel: float  # its working memory, for each pixel of one frame
    vae_flops_a_pixel: float  # to encode


HUNYUAN = Pretrained(
    family="hunyuan",
    title="HunyuanVideo-1.5",
    licence=(
        "the Tencent Hunyuan Community License. It does not cover the EU, the UK or South Korea, and it forbids "
        "using the output to improve other AI models. That reaches every model trained from it. "
        "The `wan` preset has no such limits"
    ),
    pipelines=("HunyuanVideo15ImageToVideoPipeline",),
    denoiser_class="HunyuanVideo15Transformer3DModel",
    denoiser={"num_layers": 54, "num_attention_heads": 16, "attention_head_dim": 128, "out_channels": 32},
    vae={},
    token_side=16,
    text_path="joint",
    condition_tokens=850,  # SigLIP's 729, and a caption
    saved_widths=46,
    embedding_megabytes=2.4,
    download_gigabytes=55,
    text_gigabytes=15.5,
    vae_gigabytes=2.5,
    vae_bytes_a_pixel=24_000,
    vae_flops_a_pixel=1.4e7,
)
WAN = Pretrained(
    family="wan",
    title="Wan2.2-TI2V-5B",
    licence="Apache-2.0, which limits neither where it is used nor what its output is used for",
    pipelines=("WanPipeline", "WanImageToVideoPipeline"),
    denoiser_class="WanTransformer3DModel",
    denoiser={
        "num_layers": 30,
        "num_attention_heads": 24,
        "attention_head_dim": 128,
        "ffn_dim": 14_336,
        "in_channels": 48,
        "out_channels": 48,
    },
    vae={
        "base_dim": 160,
        "decoder_base_dim": 256,
        "z_dim": 48,
        "is_residual": True,
        "in_channels": 12,
        "out_channels": 12,
        "patch_size": 2,
        "scale_factor_spatial": 16,
    },
    token_side=32,
    text_path="cross",
    condition_tokens=512,
    saved_widths=28,
    embedding_megabytes=0.8,
    download_gigabytes=34,
    text_gigabytes=11.4,
    vae_gigabytes=1.4,
    vae_bytes_a_pixel=15_000,
    vae_flops_a_pixel=1.6e6,
)
CATALOGUE = {backbone.family: backbone for backbone in (HUNYUAN, WAN)}
SMALL_CARD_GIGABYTES = 48  # below this, the text encoder takes turns with the denoiser


def family_of_denoiser(stock_class: str) -> str:
    return next(backbone.family for backbone in CATALOGUE.values() if backbone.denoiser_class == stock_class)


def in_folder(folder: Path) -> Pretrained | None:
    """The backbone whose layout a checkpoint has."""
    try:
        pipeline = json.loads((folder / "model_index.json").read_bytes())["_class_name"]
    except OSError, ValueError, LookupError, TypeError:
        return None
    return next((backbone for backbone in CATALOGUE.values() if pipeline in backbone.pipelines), None)


def recognised(name: str) -> Pretrained | None:
    """By a folder's contents, or else by a hub name that holds the backbone's title."""
    if (folder := Path(name).expanduser()).is_dir():
        return in_folder(folder)
    return next((backbone for backbone in CATALOGUE.values() if backbone.title.lower() in name.lower()), None)
