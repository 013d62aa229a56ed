"""A training stage's job, and the saved work that it may continue."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import file_hash, model_hashes, read_record
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.model_io.pairing import denoiser_in, require_pair
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.checkpoints import complete_checkpoints, read_progress
from codrive.pipeline.train.logs import LiveLog
from codrive.pipeline.train.loop import TrainingJob
from codrive.pipeline.train.model import plan_start
from codrive.pipeline.train.saved_run import CODE, STEPS, SavedRun, TrainedWork


def make_job(context: Context) -> TrainingJob:
    params = context.params
    name = context.item
    workspace = Path.cwd()
    saved = SavedRun(workspace / context.state)
    selection = workspace / layout.SELECTIONS / f"{name}.parquet"
    plan = json.loads(selection.with_suffix(".json").read_text())
    stage = params.train.stages[name]
    if stage.longest_drive and not plan["options"].get("free_running"):
        stage = stage.model_copy(update={"free_steps": 0})
    return TrainingJob(
        name=name,
        stage=stage,
        recipe=params.train.recipe,
        training=params.runtime.training,
        start=plan_start(plan, _previous_denoiser(params, name), layout.ENCODERS, params.train.recipe),
        selection=selection,
        data=params.runtime.training.data or str(workspace / layout.DATA),
        encoders=workspace / layout.ENCODERS,
        checkpoints=saved.checkpoints,
        checkpoint_seconds=60 * params.runtime.checkpoint_minutes,
        out=saved.result / "model",
        open_log=partial(LiveLog, saved.result / "logs", workspace / layout.LIVE / name),
    )


def _previous_denoiser(params: Params, name: str) -> Path | None:
    stage = params.train.stages[name]
    if stage.start:
        denoiser = denoiser_in(stage.start)
        require_pair(denoiser, layout.ENCODERS)
        return denoiser
    names = list(params.train.stages)
    position = names.index(name)
    return layout.CHECKPOINTS / names[position - 1] if position else None


def _settings(job: TrainingJob, code: str) -> dict[str, Any]:
    """All that decides the result, under names that can be shown."""
    stage = job.stage.model_dump(mode="json")
    last_phase = stage["then"] or stage
    steps = last_phase.pop("steps")
    origin = job.start.folders[-1] if job.start.folders else job.encoders
    return {
        CODE: code,
        "the choice of clips": file_hash(job.selection),
        "the model's configuration": digest(job.start.config, job.start.latent_scale),
        "the model that it starts from": digest(model_hashes(origin)),
        STEPS: steps,
        **stage,
        **{f"recipe.{key}": value for key, value in job.recipe.model_dump().items()},
    }


def open_run(context: Context) -> tuple[TrainingJob, SavedRun]:
    job = make_job(context)
    saved = SavedRun(context.state)
    settings = _settings(job, context.code)
    saved.open(settings, _checkpointed_work(saved, read_record(saved.settings) or settings), context.params)
    return job, saved


def finish_run(saved: SavedRun) -> None:
    saved.finish(_checkpointed_work(saved, read_record(saved.settings)))


def _checkpointed_work(saved: SavedRun, settings: dict[str, Any]) -> TrainedWork:
    if not (checkpoints := complete_checkpoints(saved.checkpoints)):
        return TrainedWork(settings=settings, steps=0, hours=0)
    progress = read_progress(checkpoints[-1])
    return TrainedWork(settings=settings, steps=len(progress.history), hours=progress.hours)


def is_wanted(saved: SavedRun, params: Params) -> bool:
    """Whether the saved run has the settings and the inputs that the workspace has now, whatever code trained it."""
    if not (settings := read_record(saved.settings)):
        return False
    job = make_job(Context(params, saved.name, saved.folder.parent, settings[CODE]))
    return _settings(job, settings[CODE]) == settings
