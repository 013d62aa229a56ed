"""Running a job in this process, or on several workers through Ray Train."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.runner.cluster import connected_ray, on_cluster
from codrive.pipeline.runner.units import ATTEMPTS
from codrive.pipeline.train.loop import TrainingJob, train
from codrive.pipeline.train.workers import PATIENCE


def stop_file(job: TrainingJob) -> Path:
    """While it exists, the workers save and stop. A file, because they may be on other machines."""
    return job.checkpoints.with_name("stop")


@contextmanager
def saving_on_signals(job: TrainingJob) -> Iterator[None]:
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, lambda *_: stop_file(job).touch()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def train_here(job: TrainingJob, device: torch.device) -> None:
    torch.set_flush_denormal(True)  # sharp softmaxes produce denormals, which CPUs are slow at
    train(job, device, stop_file(job).exists)


def launch(job: TrainingJob, workers: int, device: str) -> bool:
    """Returns whether the job ran to its end."""
    job.checkpoints.mkdir(parents=True, exist_ok=True)
    stop_file(job).unlink(missing_ok=True)
    if workers > 1 or on_cluster():
        with connected_ray(workers, workers * (device == "cuda")), saving_on_signals(job):
            _on_ray(job, workers, device == "cuda")
    else:
        with saving_on_signals(job):
            train_here(job, torch.device(device))
    return (job.out / "config.json").exists()


def _on_ray(job: TrainingJob, workers: int, gpus: bool) -> None:
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError, get_context
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig, TorchTrainer, get_device

    # torch's own meeting place listens on every interface, so on one machine the workers meet in a file.
    class NoMeeting(Backend):  # type: ignore[misc]
        share_cuda_visible_devices = True

    class OneMachine(TorchConfig):  # type: ignore[misc]
        backend_cls = NoMeeting

    storage = job.checkpoints.with_name("ray")

    def on_each_worker() -> None:
        if not dist.is_initialized():
            meeting = dist.FileStore(str(storage / "meeting"), workers)
            rank = get_context().get_world_rank()
            dist.init_process_group(
                "nccl" if gpus else "gloo", store=meeting, rank=rank, world_size=workers, timeout=PATIENCE
            )
        train_here(job, get_device())

    settings = {
        "scaling_config": ScalingConfig(num_workers=workers, use_gpu=gpus),
        "torch_config": TorchConfig(timeout_s=int(PATIENCE.total_seconds())) if on_cluster() else OneMachine(),
    }
    for attempt in range(1, ATTEMPTS + 1):
        shutil.rmtree(storage, ignore_errors=True)
        storage.mkdir()
        try:
            TorchTrainer(on_each_worker, run_config=RunConfig(storage_path=str(storage)), **settings).fit()
            return
        except TrainingFailedError as error:
            causes = getattr(error, "worker_failures", {}).values()
            if own := next((cause for cause in causes if isinstance(cause, UserError)), None):
                raise own from None
            if attempt == ATTEMPTS or stop_file(job).exists():
                raise
            say(f"A worker of {job.name} failed. Continuing from the last checkpoint.")
