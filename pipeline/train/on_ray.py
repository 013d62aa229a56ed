"""The same loop on several workers, through Ray Train."""

from pathlib import Path

from codrive.pipeline.cluster import connected_ray
from codrive.pipeline.errors import UserError
from codrive.pipeline.train.loop import Job, train


def train_on_ray(job: Job, workers: int, gpus: bool, storage: Path) -> None:
    with connected_ray(workers, workers * gpus):
        from ray.train import RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer, get_device

        def on_each_worker() -> None:
            train(job, get_device())

        scaling = ScalingConfig(num_workers=workers, use_gpu=gpus)
        try:
            TorchTrainer(on_each_worker, scaling_config=scaling, run_config=RunConfig(storage_path=str(storage))).fit()
        except TrainingFailedError as error:
            causes = getattr(error, "worker_failures", {}).values()
            raise next((cause for cause in causes if isinstance(cause, UserError)), error) from None
