"""Loading models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError

from codrive.pipeline.core.errors import UserError

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline


def load_pipeline(folder: Path, device: str) -> "CoDrivePipeline":
    from codrive.models.pipeline import CoDrivePipeline

    with loading(str(folder)):
        large = device.startswith("cuda") and (folder / "image_encoder").exists()  # the backbone runs in bf16
        dtype = {
            "default": torch.bfloat16 if large else torch.float32,
            "depth": torch.float32,
            "painter": torch.float32,
        }
        pipeline: CoDrivePipeline = CoDrivePipeline.from_pretrained(folder, dtype=dtype, use_safetensors=True).to(
            device
        )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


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
