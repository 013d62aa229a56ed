"""Where models run."""

import torch

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.root import Runtime
from codrive.pipeline.runner.units import WorkerPool


def device_type(runtime: Runtime) -> str:
    if runtime.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    # With several workers the GPUs may be on other machines.
    if runtime.device == "cuda" and runtime.model_workers == 1 and not torch.cuda.is_available():
        raise UserError("runtime.device is cuda, but torch finds no GPU.")
    return runtime.device


def model_pool(runtime: Runtime) -> WorkerPool:
    return WorkerPool(runtime.model_workers, gpus=1 if device_type(runtime) == "cuda" else 0)
