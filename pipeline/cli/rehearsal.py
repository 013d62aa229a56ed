"""`codrive doctor --train`: parity with diffusers, then ten steps, a save and a resume of every phase."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import cv2
import diffusers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from safetensors.torch import save_file

from codrive.models import Cameras, CoDrivePipeline
from codrive.models.controls import Controls
from codrive.models.encoders import to_pixels
from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.clips.shards import read_manifest, write_shard
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import find_backbone, import_backbone
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import TrainingStage
from codrive.pipeline.runner.devices import device_type
from codrive.pipeline.train.checkpoints import complete_checkpoints, read_progress
from codrive.pipeline.train.estimate import require_gpus
from codrive.pipeline.train.launch import launch
from codrive.pipeline.train.logs import LiveLog
from codrive.pipeline.train.loop import TrainingJob
from codrive.pipeline.train.model import plan_start
from codrive.pipeline.train.selection import model_for

STEPS = 10
SIDE = 128  # pixels, in the parity check


def rehearse(params: Params) -> None:
    print(f"ok       GPU: {require_gpus(params)}")
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.STATE.absolute(), prefix=".rehearsal-") as name:
        scratch = Path(name)
        encoders = layout.ENCODERS.absolute()
        if params.model.pretrained:
            source = find_backbone(params.model.pretrained).absolute()
            encoders = scratch / "encoders"
            import_backbone(source, encoders, os.symlink)
            print(f"ok       parity with diffusers: {_parity(source, encoders, device_type(params.runtime)):.1e}")
        elif not encoders.exists():
            raise UserError("the small encoders are not fitted yet. Run `dvc repro fit` first.")
        _write_clip(params, scratch)
        stages = list(params.train.stages.values())
        for index, (title, stage) in enumerate(params.train.stages.items()):
            for number, phase in enumerate(stage.phases, start=1):
                largest = sorted(phase.shapes, key=lambda shape: shape.frames * shape.height * shape.width)[-1:]
                # Further samples would only repeat a worker's rounds.
                batch = min(
                    phase.batch, params.runtime.model_workers * (params.runtime.training.micro_batch or phase.batch)
                )
                changes = {"batch": batch, "shapes": tuple(largest), "then": None, "learning_rate": phase.learning_rate}
                loss = _train(params, stage.model_copy(update=changes), stages[: index + 1], encoders, scratch)
                print(
                    f"ok       {title}, phase {number}: {STEPS} steps with a save and a resume, loss {loss:.3f}",
                    flush=True,
                )


def _picture(height: int, width: int, seed: int) -> np.ndarray:
    return cv2.resize(np.random.default_rng(seed).integers(256, size=(6, 10, 3), dtype=np.uint8), (width, height))


def _parity(source: Path, encoders: Path, device: str) -> float:
    """The relative difference of the two pipelines' latents, after two guided steps from the same noise."""
    dtype, tolerance = (torch.bfloat16, 0.05) if device == "cuda" else (torch.float32, 1e-3)
    with loading(str(source)):
        stock = diffusers.HunyuanVideo15ImageToVideoPipeline.from_pretrained(source, dtype=dtype, use_safetensors=True)
    stock.to(device).target_size = SIDE
    ours = CoDrivePipeline.from_backbone(stock)
    image = _picture(SIDE, SIDE, 0)
    prompt = 'A street with a "STOP" sign.'
    for pipeline in (stock, ours):
        pipeline.set_progress_bar_config(disable=True)
    cameras = Cameras.from_pixels(np.tile(np.eye(4), (5, 1, 1, 1, 1)), np.eye(3)[None, None], 1, 1)
    conditions = ours.conditions(
        to_pixels(image[None, None, None], device), Controls(cameras), ours.encode_text(prompt)
    )
    mine = ours.sample(conditions, 2, steps=2, generator=torch.Generator().manual_seed(0))[:, 0, 0]
    noise = torch.randn(mine.shape, generator=torch.Generator().manual_seed(0))
    theirs = stock(
        Image.fromarray(image), prompt, num_frames=5, num_inference_steps=2, latents=noise, output_type="latent"
    )
    save_file({"text": ours.encode_text("").text.cpu()}, encoders / layout.EMPTY_PROMPT.name)
    difference = float((mine - theirs.frames).norm() / mine.norm())
    del stock, ours, pipeline
    torch.cuda.empty_cache()
    if not difference <= tolerance:
        raise UserError(
            f"CoDrive's latents differ from diffusers' by {difference:.1%}. Install the versions in constraints.txt."
        )
    return difference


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


def _train(params: Params, stage: TrainingStage, so_far: list[TrainingStage], encoders: Path, scratch: Path) -> float:
    (row,) = read_manifest(scratch).to_pylist()
    run = scratch / "run"
    rows = [row | {"task": task, "latents": None} for task in range(len(stage.tasks))]
    pq.write_table(pa.Table.from_pylist(rows), scratch / "selection.parquet")
    for steps in (STEPS // 2, STEPS):
        shutil.rmtree(run / "model", ignore_errors=True)
        job = TrainingJob(
            name="the rehearsal",
            stage=stage.model_copy(update={"steps": steps}),
            recipe=params.train.recipe,
            training=params.runtime.training,
            start=plan_start(model_for(so_far, params), None, encoders, params.train.recipe),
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
