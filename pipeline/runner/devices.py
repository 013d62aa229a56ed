"""Where models run."""

import gc
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import cast

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.root import Runtime
from codrive.pipeline.runner.cluster import connected_ray, on_cluster
from codrive.pipeline.runner.units import WorkerPool


def device_type(runtime: Runtime) -> str:
    """That of the workers. On a cluster this process may be on a machine without a GPU."""
    if runtime.device == "cpu" or (runtime.device == "cuda" and on_cluster()):
        return runtime.device
    if _finds_gpu(on_cluster()):
        return "cuda"
    if runtime.device == "cuda":
        raise UserError("runtime.device is cuda, but torch finds no GPU. Set it to auto, or set RAY_ADDRESS.")
    return "cpu"


@cache
def _finds_gpu(cluster: bool) -> bool:
    if cluster:
        with connected_ray(1) as ray:
            return bool(ray.cluster_resources().get("GPU"))
    import torch

    return torch.cuda.is_available()


def model_pool(runtime: Runtime) -> WorkerPool:
    return WorkerPool(runtime.model_workers, gpus=1 if device_type(runtime) == "cuda" else 0)


def on_model_worker[Result](runtime: Runtime, work: Callable[[str], Result]) -> Result:
    """Call `work(device)` where models run: in this process, or on a cluster on one worker, in this same folder."""
    device = device_type(runtime)
    if not on_cluster():
        try:
            return work(device)
        finally:
            if device == "cuda":
                _free_gpu()
    gpus = 1 if device == "cuda" else 0
    with connected_ray(1, gpus) as ray:
        # The process ends with the call, which frees its GPU.
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=1)(_in_folder)
        try:
            return cast(Result, ray.get(task.remote(Path.cwd(), work, device)))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError | OSError):
                raise error.cause from None
            raise


def _free_gpu() -> None:
    """Training workers in other processes may need all of it."""
    import torch

    gc.collect()  # diffusers' pipelines leave reference cycles that hold their models
    torch.cuda.empty_cache()


def _in_folder[Result](folder: Path, work: Callable[[str], Result], device: str) -> Result:
    if not folder.is_dir():
        raise UserError(f"a worker does not find {folder}. Every node needs the workspace at the same path.")
    os.chdir(folder)
    return work(device)
