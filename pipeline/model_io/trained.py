"""What a trained model's folder says of itself, read without loading it."""

import json
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import UserError


def read_model_index(model: Path) -> dict[str, Any]:
    index = model / "model_index.json"
    if not (index.exists() and (model / "transformer/config.json").exists()):
        raise UserError(
            f"{model} is not a model: it lacks model_index.json or a denoiser.\n"
            "`dvc repro` makes outputs/model, and `codrive export` makes one from a stage."
        )
    return dict(json.loads(index.read_bytes()))


def settings_of(model: Path) -> tuple[str, list[str]]:
    """The preset that fine-tunes this model, and overrides for the parameters that must be the model's own."""
    preset, settings = _settings_of(model)
    return preset, [f"{group}={json.dumps(values)}" for group, values in settings.items() if values]


def _settings_of(model: Path) -> tuple[str, dict[str, Any]]:
    index = read_model_index(model)
    denoiser = json.loads((model / "transformer/config.json").read_bytes())
    codec = json.loads((model / "vae/config.json").read_bytes())
    options = ("attention", "global_every", "geometry", "translation_scale", "camera_pool", "rope_width", "reach")
    settings: dict[str, Any] = {
        "clips": {name: index[name] for name in ("frames", "height", "width")},
        "cases": {"frames": index["frames"]},
        "model": {name: denoiser[name] for name in (*options, "reprojection") if name in denoiser}
        | {name: index[name] for name in ("boxes", "reprojection_sources") if name in index}
        | {"start": str(model.resolve()), "actors": index.get("actors", False)},
        "sampler": {name: index[name] for name in ("steps", "solver", "guidance", "guide_every") if name in index},
        "train": {} if denoiser.get("causal") else {"stage6": {"steps": 0}},
    }
    scheduler = json.loads((model / "scheduler/scheduler_config.json").read_bytes())
    settings["sampler"]["shift"] = scheduler.get("flow_shift", scheduler.get("shift"))
    family = denoiser.get("family", "hunyuan")
    if not denoiser["scratch_aids"]:
        settings["train"] |= {f"stage{number}": {"steps": 0} for number in (1, 2, 3, 4)}
        return {"hunyuan": "lora", "wan": "wan"}[family], settings
    if family == "pixel":
        settings["encoders"] = {"codec": "pixels", "latent_scale": codec["scaling_factor"]}
    else:
        patch = codec["spatial_compression_ratio"]
        settings["encoders"] = {"codec": "linear", "codec_patch": patch, "codec_channels": codec["latent_channels"]}
        settings["train"]["recipe"] = {"loss": "velocity", "box_weight": 0}
    return "finetune", settings
