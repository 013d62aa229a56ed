"""One stage under torchrun: `torchrun … -m codrive.pipeline.train.torchrun stage3`. `dvc repro` then adopts it."""

import os
import sys
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist

from codrive.pipeline.core.errors import UserError, explained
from codrive.pipeline.params.files import PARAMS, read_yaml, validated
from codrive.pipeline.runner.devices import device_type
from codrive.pipeline.runner.stage import stage_context
from codrive.pipeline.train.launch import saving_on_signals, stop_file, train_here
from codrive.pipeline.train.run import finish_run, open_run
from codrive.pipeline.train.workers import PATIENCE


def main(arguments: list[str]) -> None:
    params = validated(read_yaml(PARAMS), PARAMS, for_training=True)
    if len(arguments) != 1 or arguments[0] not in params.train.stages:
        raise UserError(f"name one of {', '.join(params.train.stages)}.")
    device = torch.device("cpu")
    if device_type(params.runtime) == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    with ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        shared: list[Any] = [None]
        if leads := dist.get_rank() == 0:
            job, saved = open_run(stack.enter_context(stage_context("train", arguments[0])))
            stop_file(job).unlink(missing_ok=True)
            shared = [None if saved.finished.exists() else job]
        dist.broadcast_object_list(shared)
        if shared[0]:
            with saving_on_signals(shared[0]):
                train_here(shared[0], device)
            if leads and (job.out / "config.json").exists():
                finish_run(saved)


if __name__ == "__main__":
    with explained():
        main(sys.argv[1:])
