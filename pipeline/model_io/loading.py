"""Loading models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError

from codrive.models.catalogue import SMALL_CARD_GIGABYTES
from codrive.models.turns import visit
from codrive.pipeline.core.errors import UserError

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline


def load_pipeline(folder: Path, device: str, beside_denoiser: bool = True) -> "CoDrivePipeline":
    """On a GPU a pretrained backbone runs in bf16. On a small one its text encoder takes turns with the denoiser."""
    from codrive.models.pipeline import CoDrivePipeline

    with loading(str(folder)):
        large = device.startswith("cuda") and _has_pretrained_codec(folder)
        dtype = {
            "default": torch.bfloat16 if large else torch.float32,
            "depth": torch.float32,
            "painter": torch.float32,
        }
        pipeline: CoDrivePipeline = CoDrivePipeline.from_pretrained(folder, dtype=dtype, use_safetensors=True)
    small_card = large and torch.cuda.get_device_properties(device).total_memory < SMALL_CARD_GIGABYTES * 1e9
    for name, part in pipeline.components.items():
        if name == "text_encoder" and small_card and beside_denoiser:
            visit(part, device)
        elif isinstance(part, torch.nn.Module):
            part.to(device)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _has_pretrained_codec(folder: Path) -> bool:
    library, _ = json.loads((folder / "model_index.json").read_bytes())["vae"]
    return bool(library == "diffusers")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Load a model without the libraries' progress bars, and explain a failure."""
    import diffusers.utils.logging
    import transformers.utils.logging

    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"the model {name} could not be loaded: {error}") from error
