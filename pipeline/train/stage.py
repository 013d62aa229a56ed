"""One of the five stages, starting from the one before."""

import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import torch

from codrive.pipeline import layout
from codrive.pipeline.devices import device_type
from codrive.pipeline.files import file_hash, tree_hashes
from codrive.pipeline.progress import say
from codrive.pipeline.seeds import digest
from codrive.pipeline.stages import Context
from codrive.pipeline.train.logs import Log
from codrive.pipeline.train.loop import Job, train
from codrive.pipeline.train.model import start_model
from codrive.pipeline.train.on_ray import train_on_ray


def make_job(context: Context) -> Job:
    params, name, here = context.params, context.item, Path.cwd()
    names = list(params.train.stages)
    stage, recipe = params.train.stages[name], params.train.recipe
    previous = None if name == names[0] else here / layout.CHECKPOINTS / names[names.index(name) - 1]
    selection = here / layout.SELECTIONS / f"{name}.parquet"
    plan, encoders = selection.with_suffix(".json"), here / layout.ENCODERS
    origin = tree_hashes(previous or encoders), file_hash(plan)
    return Job(
        name=name,
        stage=stage,
        recipe=recipe,
        start=partial(start_model, plan, previous, encoders, recipe.seed),
        selection=selection,
        latents=here / layout.LATENTS,
        empty_prompt=here / layout.EMPTY_PROMPT,
        # Named by all that decides the result, so that changed settings never continue an old run.
        checkpoint=here / context.state / f"{digest(context.code, stage, recipe, origin, file_hash(selection))}.pt",
        checkpoint_seconds=60 * params.runtime.checkpoint_minutes,
        out=here / layout.CHECKPOINTS / name,
        open_log=partial(Log, here / layout.LOGS / name),
    )


def run(context: Context) -> None:
    job, runtime = make_job(context), context.params.runtime
    device = device_type(runtime)
    if runtime.model_workers > 1:
        train_on_ray(job, runtime.model_workers, device == "cuda", context.state.absolute())
    else:
        received: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: received.append(number))
        torch.set_flush_denormal(True)  # sharp softmaxes produce denormals, which CPUs are slow at
        if not train(job, torch.device(device), lambda: bool(received)):
            say(f"{job.name} is saved. Run again to continue.")
            sys.exit(128 + received[0])
    shutil.rmtree(context.state)
