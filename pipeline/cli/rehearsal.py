"""`codrive doctor --train`: parity with diffusers, then ten steps, a save and a resume of every phase.

Each phase validates, makes a preview and reads cached latents if the real run will.
"""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline.cli.parity import SIDE, check_parity
from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.clips.shards import PLACE, Row, read_manifest, write_shard
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import find_backbone, import_backbone
from codrive.pipeline.model_io.encoder import Encoder
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Phase, TrainingStage
from codrive.pipeline.runner.devices import device_type, on_model_worker
from codrive.pipeline.train.checkpoints import complete_checkpoints, read_progress
from codrive.pipeline.train.estimate import require_gpus
from codrive.pipeline.train.launch import launch
from codrive.pipeline.train.logs import LiveLog
from codrive.pipeline.train.loop import TrainingJob
from codrive.pipeline.train.model import plan_start
from codrive.pipeline.train.selection import model_for

STEPS = 10


def rehearse(params: Params) -> None:
    print(f"ok       GPU: {require_gpus(params)}")
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.STATE.absolute(), prefix=".rehearsal-") as name:
        scratch = Path(name)
        encoders = _checked_encoders(params, scratch)
        _write_clip(params, scratch)
        (row,) = read_manifest(scratch).to_pylist()
        row["latents"] = None
        if params.cache.clips != "none":
            row["latents"] = on_model_worker(params.runtime, partial(_cache_latents, params, encoders, scratch, row))

        stages = list(params.train.stages.values())
        for index, (title, stage) in enumerate(params.train.stages.items()):
            # With `cache.clips: posed`, a stage without cameras also meets clips that are not cached.
            cached = params.cache.clips == "all" or stage.cameras
            _write_selection(row if cached else row | {"latents": None}, stage, scratch)
            for number, phase in enumerate(stage.phases, start=1):
                loss = _train(params, _shortened(stage, phase, params), stages[: index + 1], encoders, scratch)
                done = f"{STEPS} steps with a save and a resume, loss {loss:.3f}"
                print(f"ok       {title}, phase {number}: {done}", flush=True)


def _checked_encoders(params: Params, scratch: Path) -> Path:
    if not params.model.pretrained or params.model.start:
        if not layout.ENCODERS.exists():
            raise UserError("the encoders are not in the workspace yet. Run `dvc repro fit` first.")
        return layout.ENCODERS.absolute()
    source = find_backbone(params.model.pretrained).absolute()
    encoders = scratch / "encoders"
    import_backbone(source, encoders, os.symlink)
    difference = on_model_worker(params.runtime, partial(check_parity, source, encoders, _picture(SIDE, SIDE, 0)))
    print(f"ok       parity with diffusers: {difference:.1e}")
    return encoders


def _picture(height: int, width: int, seed: int) -> np.ndarray:
    return cv2.resize(np.random.default_rng(seed).integers(256, size=(6, 10, 3), dtype=np.uint8), (width, height))


def _write_clip(params: Params, folder: Path) -> None:
    size = params.clips
    vehicles = max(task.vehicles for stage in params.train.stages.values() for task in stage.tasks)
    shape = size.model_dump(exclude={"crf"})
    meta = Meta(
        source="rehearsal", scene="", vehicles=vehicle_names(vehicles), views=VIEWS, description="A street.", **shape
    )
    video = np.stack([np.roll(_picture(size.height, size.width, 1), time, axis=1) for time in range(size.frames)])
    poses = np.tile(np.eye(4), (size.frames, vehicles, len(VIEWS), 1, 1))
    poses[..., :3, :3] = FORWARD_LEFT_UP_FROM_CAMERA
    poses[..., 0, 3] = 0.7 * np.arange(size.frames)[:, None, None] + 10 * np.arange(vehicles)[:, None]
    lens = pinhole(size.width, size.width, size.width / 2, size.height / 2)
    calibration = Calibration(poses, np.tile(lens, (vehicles, len(VIEWS), 1, 1)))
    frames = np.broadcast_to(video, (vehicles, len(VIEWS), *video.shape))
    write_shard(folder, "clip", [Clip.from_frames("clip", meta, frames, size.crf, calibration)])


def _cache_latents(params: Params, encoders: Path, scratch: Path, row: Row, device: str) -> Row:
    """Encode the clip, and return the place of its latents."""
    (folder := scratch / "latents").mkdir()
    Encoder(encoders, scratch, params.cache.sizes, device)([row], folder)
    (place,) = read_manifest(folder).select(PLACE).to_pylist()
    return {**place, "shard": f"{folder.name}/{place['shard']}"}


def _write_selection(row: Row, stage: TrainingStage, scratch: Path) -> None:
    rows = [row | {"task": task, "split": split} for task in range(len(stage.tasks)) for split in ("train", "val")]
    pq.write_table(pa.Table.from_pylist(rows), scratch / "selection.parquet")


def _shortened(stage: TrainingStage, phase: Phase, params: Params) -> TrainingStage:
    """The phase's largest shape, and no more samples than fill each worker once."""
    largest = sorted(phase.shapes, key=lambda shape: shape.frames * shape.height * shape.width)[-1:]
    batch = min(phase.batch, params.runtime.model_workers * (params.runtime.training.micro_batch or phase.batch))
    changes = {"batch": batch, "shapes": tuple(largest), "then": None, "learning_rate": phase.learning_rate}
    return stage.model_copy(update=changes)


def _train(params: Params, stage: TrainingStage, so_far: list[TrainingStage], encoders: Path, scratch: Path) -> float:
    run = scratch / "run"
    recipe = params.train.recipe
    recipe = recipe.model_copy(update={"validation_clips": min(recipe.validation_clips, 1)})
    training = params.runtime.training
    if training.preview_every:  # not in the last step, since training must still fit after one
        training = training.model_copy(update={"preview_every": STEPS - 2})
    for steps in (STEPS // 2, STEPS):
        shutil.rmtree(run / "model", ignore_errors=True)
        job = TrainingJob(
            name="the rehearsal",
            stage=stage.model_copy(update={"steps": steps}),
            recipe=recipe,
            training=training,
            start=plan_start(model_for(so_far, params), None, encoders, recipe),
            selection=scratch / "selection.parquet",
            data=str(scratch),
            encoders=encoders,
            checkpoints=run / "checkpoints",
            checkpoint_seconds=float("inf"),
            out=run / "model",
            open_log=partial(LiveLog, run / "logs", run / "live"),
        )
        if not launch(job, params.runtime.model_workers, device_type(params.runtime)):
            raise UserError("the rehearsal was stopped.")
    loss = read_progress(complete_checkpoints(job.checkpoints)[-1]).history[STEPS - 1]["loss"]
    shutil.rmtree(run)
    return loss
