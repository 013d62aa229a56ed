"""Where models run, and loading them there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from codrive.pipeline.errors import UserError
from codrive.pipeline.params.root import Runtime
from codrive.pipeline.units import Crew

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline


def device_type(runtime: Runtime) -> str:
    if runtime.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    # With several workers the GPUs may be on other machines.
    if runtime.device == "cuda" and runtime.model_workers == 1 and not torch.cuda.is_available():
        raise UserError("runtime.device is cuda, but torch finds no GPU.")
    return runtime.device


def model_crew(runtime: Runtime) -> Crew:
    return Crew(runtime.model_workers, gpus=1 if device_type(runtime) == "cuda" else 0)


def load_pipeline(folder: Path, device: str) -> "CoDrivePipeline":
    from codrive.models.pipeline import CoDrivePipeline

    with loading(str(folder)):
        pipeline: CoDrivePipeline = CoDrivePipeline.from_pretrained(folder, use_safetensors=True).to(device)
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
    except OSError as error:
        raise UserError(f"the model {name} could not be loaded: {error}") from error
