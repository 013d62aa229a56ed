"""The model that a stage starts from, and the one that it hands on. Neither is ever whole on a worker that shards."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor

from codrive.models.catalogue import HUNYUAN, family_of_denoiser
from codrive.models.transformer import CoDriveTransformer, is_added
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import seed_of
from codrive.pipeline.model_io.weights import Weights, base_of, open_weights, read_config, write_denoiser
from codrive.pipeline.params.training import Backbone, Recipe
from codrive.pipeline.train.tensors import own_part, whole


class Start(BaseModel, frozen=True):
    config: dict[str, Any]
    workspace: Path
    folders: tuple[Path, ...]  # of weights, within the workspace or absolute; none for a new small model
    lora_rank: int
    seed: int
    latent_scale: float = 1.0


def plan_start(plan: Mapping[str, Any], previous: Path | None, encoders: Path, recipe: Recipe) -> Start:
    """`plan` is the stage's file from the select stage."""
    folders: tuple[Path, ...] = ()
    if previous:
        config = read_config(previous)
        folders = (*filter(None, [base_of(previous)]), previous)
        if "backbone" not in config:
            raise UserError(f"{previous} is not a CoDrive denoiser, such as outputs/stages/stage3.")
    elif "backbone" in plan:
        config = _small_model(Backbone(**plan["backbone"]), encoders)
    else:
        config = read_config(encoders / layout.BACKBONE.name)
        if "backbone" not in config:  # a stock model, and not one that CoDrive has trained
            config = {"backbone": config} | _family_option(encoders / layout.BACKBONE.name)
        folders = (encoders / layout.BACKBONE.name,)
    return Start(
        config=config | plan["options"],
        workspace=Path.cwd(),
        folders=folders,
        lora_rank=recipe.lora_rank,
        seed=recipe.seed,
        latent_scale=plan.get("latent_scale", 1.0),
    )


def _family_option(stock: Path) -> dict[str, str]:
    """Nothing for the default family, which the settings of saved runs do not state."""
    family = family_of_denoiser(json.loads((stock / "config.json").read_bytes())["_class_name"])
    return {} if family == HUNYUAN.family else {"family": family}


def _small_model(size: Backbone, encoders: Path) -> dict[str, Any]:
    codec = read_config(encoders / "vae")
    text_width = load_file(encoders / layout.EMPTY_PROMPT.name)["text"].shape[1]
    if codec["spatial_compression_ratio"] == 1:
        backbone = size.model_dump() | {"text_width": text_width, "latent_scale": codec["scaling_factor"]}
        return {"family": "pixel", "backbone": backbone, "scratch_aids": True}
    return {"backbone": _small_hunyuan(size, codec["latent_channels"], text_width), "scratch_aids": True}


def _small_hunyuan(size: Backbone, channels: int, text_width: int) -> dict[str, Any]:
    return {
        "in_channels": 2 * channels + 1,
        "out_channels": channels,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_width,
        "num_layers": size.blocks,
        "num_refiner_layers": 0,
        "mlp_ratio": size.mlp_ratio,
        "text_embed_dim": text_width,
        "text_embed_2_dim": None,  # small models have no glyph or image encoder
        "image_embed_dim": None,
        "rope_axes_dim": [size.head_width // 4, 3 * size.head_width // 8, 3 * size.head_width // 8],
    }


def empty_model(config: Mapping[str, Any], lora_rank: int, frozen: torch.dtype) -> CoDriveTransformer:
    """On the meta device, with its adapters, and each weight marked as trained or not."""
    with torch.device("meta"):
        model: CoDriveTransformer = CoDriveTransformer(**config)
        if lora_rank:
            from peft import LoraConfig, inject_adapter_in_model
            from peft.tuners.lora import LoraLayer

            adapters = LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=model.family.adapted)
            inject_adapter_in_model(adapters, model)
            for layer in model.modules():
                if isinstance(layer, LoraLayer):  # else each input is copied to fp32, and by autocast back again
                    layer.cast_input_dtype_enabled = False
    for name, weight in model.named_parameters():
        if lora_rank:
            weight.requires_grad = is_added(name) or ".lora_" in name
        else:  # workers that disagree about whether a weight has a gradient hang
            weight.requires_grad = not name.startswith(model.family.seldom_used)
        if lora_rank and not weight.requires_grad:
            weight.data = weight.data.to(frozen)
    return model


@torch.no_grad()
def build(
    start: Start,
    device: torch.device,
    frozen: torch.dtype = torch.float32,
    shard: Callable[[Any], None] = lambda _: None,
) -> CoDriveTransformer:
    model = empty_model(start.config, start.lora_rank, frozen)
    shard(model)
    model.to_empty(device=device)
    stored = open_weights(*(start.workspace / folder for folder in start.folders)) or _new_weights(start)
    for name, weight in model.state_dict().items():
        if read := stored.pop(name.replace(".base_layer", ""), None):
            value = read()
        elif ".lora_A." in name:
            random = torch.Generator().manual_seed(seed_of(start.seed, name))
            value = (2 * torch.rand(weight.shape, generator=random) - 1) / weight.shape[1] ** 0.5
        elif is_added(name) or ".lora_B." in name:
            value = torch.zeros(weight.shape)
        else:
            raise UserError(f"{start.folders[-1]} lacks the weight {name}.")
        if value.shape != weight.shape:
            raise UserError(
                f"{name} is {list(value.shape)} in {start.folders[-1]}, and {list(weight.shape)} is needed."
            )
        weight.copy_(own_part(value, weight))
    if stored:
        raise UserError(f"{start.folders[-1]} has weights that this stage's model would drop, such as {min(stored)}.")
    return model


def _new_weights(start: Start) -> Weights:
    torch.manual_seed(start.seed)
    options = {key: value for key, value in start.config.items() if key != "scratch_aids"}
    model = CoDriveTransformer.from_scratch(latent_spread=start.latent_scale, **options)
    return {name: weight.detach for name, weight in model.state_dict().items()}


def save(model: CoDriveTransformer, trained: Mapping[str, Tensor], start: Start, out: Path | None) -> None:
    """Every worker calls this, and one gives `out`. With LoRA, only the trained weights are written."""
    weights = trained if start.lora_rank else model.state_dict() | dict(trained)
    tensors = ((name, whole(weight)) for name, weight in weights.items())
    if out is None:
        deque(tensors, maxlen=0)
        return
    write_denoiser(out, model.config, tensors)
    if start.lora_rank:
        (out / layout.ADAPTERS).write_text(json.dumps({"base": str(start.folders[0])}))
