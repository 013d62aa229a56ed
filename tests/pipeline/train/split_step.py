"""Under torchrun: one step's loss and gradients in each given way of splitting the work, saved for comparison."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist

from codrive.pipeline.params.files import PARAMS, read_yaml, validated
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.loop import Trainer, train
from codrive.pipeline.train.run import make_job
from codrive.pipeline.train.tensors import whole

CPU = torch.device("cpu")


def stage5(state, **training):
    job = make_job(Context(validated(read_yaml(PARAMS), PARAMS), "stage5", Path(state), ""))
    return replace(job, training=job.training.model_copy(update=training))


def first_step(job):
    with ThreadPoolExecutor(1) as threads:
        trainer = Trainer(job, CPU, threads)
        (loss,) = trainer.workers.summed(trainer.loss(*next(trainer.read_ahead(trainer.steps()))))
    weights = trainer.updater.weights
    return loss, {name: whole(weight.grad) for name, weight in weights.items() if weight.grad is not None}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name, training in json.loads(sys.argv[1]).items():
        result = first_step(stage5(name, **training))
        if dist.get_rank() == 0:
            torch.save(result, f"{name}.pt")
    train(stage5("stopped"), CPU, stop_requested=lambda: True)
    dist.destroy_process_group()
