"""A training stage's job, and the saved work that it may continue."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import file_hash, tree_hashes
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.checkpoints import complete_checkpoints, read_progress
from codrive.pipeline.train.ledger import CODE, STEPS, Ledger
from codrive.pipeline.train.logs import Log
from codrive.pipeline.train.loop import Job
from codrive.pipeline.train.model import plan_start


def make_job(context: Context) -> Job:
    params, name, here = context.params, context.item, Path.cwd()
    names, ledger = list(params.train.stages), Ledger(here / context.state)
    stage, recipe, training = params.train.stages[name], params.train.recipe, params.runtime.training
    previous = stage.start or (None if name == names[0] else layout.CHECKPOINTS / names[names.index(name) - 1])
    selection = here / layout.SELECTIONS / f"{name}.parquet"
    return Job(
        name=name,
        stage=stage,
        recipe=recipe,
        training=training,
        start=plan_start(json.loads(selection.with_suffix(".json").read_text()), previous, layout.ENCODERS, recipe),
        selection=selection,
        data=training.data or str(here / layout.DATA),
        encoders=here / layout.ENCODERS,
        checkpoints=ledger.checkpoints,
        checkpoint_seconds=60 * params.runtime.checkpoint_minutes,
        out=ledger.result / "model",
        open_log=partial(Log, ledger.result / "logs", here / layout.LIVE / name),
    )


def _settings(job: Job, code: str) -> dict[str, Any]:
    """All that decides the result, under names that can be shown."""
    stage = job.stage.model_dump(mode="json")
    steps = (stage["then"] or stage).pop("steps")
    return {
        CODE: code,
        "the choice of clips": file_hash(job.selection),
        "the model's configuration": digest(job.start.config, job.start.latent_scale),
        "the model that it starts from": digest(tree_hashes((job.start.folders or [job.encoders])[-1])),
        STEPS: steps,
        **stage,
        **{f"recipe.{key}": value for key, value in job.recipe},
    }


def open_run(context: Context) -> tuple[Job, Ledger]:
    job, ledger = make_job(context), Ledger(context.state)
    saved = [read_progress(path) for path in complete_checkpoints(ledger.checkpoints)[-1:]]
    done, hours = (len(saved[0].history), saved[0].hours) if saved else (0, 0.0)
    ledger.open(job.name, _settings(job, context.code), done, job.stage.total_steps, hours, job.training.guard_hours)
    return job, ledger
