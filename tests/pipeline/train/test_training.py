import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event
from torch.testing import assert_close

from codrive.models import CoDrivePipeline
from codrive.pipeline.cli.export import export_stage
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io import weights as storage
from codrive.pipeline.params.training import TrainingStage
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.checkpoints import complete_checkpoints, read_progress
from codrive.pipeline.train.loop import Trainer, train
from codrive.pipeline.train.muon import orthogonalised
from codrive.pipeline.train.run import make_job
from codrive.pipeline.train.schedule import schedule

CPU = torch.device("cpu")
RATES = {"learning_rate": 1, "final_learning_rate": 0}


def job_for(workspace, stage, state):
    return make_job(Context(workspace.params, stage, workspace.root / state, "code"))


def weights(folder):
    return {name: read() for name, read in storage.open_weights(Path(folder)).items()}


def history(job):
    return read_progress(complete_checkpoints(job.checkpoints)[-1]).history


def selection(count, **columns):
    rows = {"task": 0, "split": "train", "frames": 9, "height": 32, "width": 32, "views": 3}
    return pa.table({name: [value] * count for name, value in rows.items()} | columns)


def test_tasks_mix_evenly_and_each_training_clip_comes_once_an_epoch():
    clips = selection(13, task=[0] * 8 + [1] * 5, views=[1] * 2 + [3] * 11, split=["train"] * 12 + ["val"])
    tasks = [{"sources": ["real"]}, {"sources": ["pairs"], "vehicles": 2}]
    steps = list(schedule(clips, TrainingStage(steps=2000, batch=2, cameras=True, tasks=tasks, **RATES), 0, seed=0))
    single = [step.rows for step in steps if step.task.vehicles == 1]
    assert 930 < len(single) < 1070
    assert Counter(row for rows in single[:40] for row in rows) == dict.fromkeys(range(8), 10)
    assert all(len({(row < 2, row < 8) for row in step.rows}) == 1 and 12 not in step.rows for step in steps)


def test_phases_follow_each_other_and_clips_go_only_to_shapes_that_they_fill():
    small, large = {"frames": 5, "height": 16, "width": 16}, {"frames": 9, "height": 32, "width": 48}
    then = {"steps": 3, "batch": 1, "learning_rate": 6, "final_learning_rate": 0, "shapes": [small]}
    stage = TrainingStage(
        steps=60, batch=2, cameras=True, tasks=[{"sources": []}], shapes=[small, large], then=then, **RATES
    )
    steps = list(schedule(selection(8, frames=[5] * 2 + [9] * 6), stage, 3, seed=0))
    assert [step.number for step in steps] == list(range(63))
    assert {row for step in steps if step.shape.frames == 9 for row in step.rows} == set(range(2, 8))
    assert [(len(step.rows), step.learning_rate) for step in (steps[0], *steps[60:])] == [
        (2, 0.25),
        (1, 6),
        (1, 4),
        (1, 2),
    ]


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_muon_keeps_a_gradients_directions_and_evens_their_sizes(shape):
    torch.manual_seed(0)
    gradient = torch.randn(shape)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    sizes = left.mT @ orthogonalised(gradient) @ right.mT
    assert_close(sizes, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


def test_training_lowers_the_validation_loss_and_logs_it(workspace):
    workspace.set("train.stage2.steps=100", "train.recipe.validate_every=2", "runtime.training.preview_every=50")
    train(job := job_for(workspace, "stage2", "out"), CPU)
    # The generator starts from the reprojection, which is already most of the way.
    assert history(job)[-1]["validation_loss"] < 0.95 * history(job)[1]["validation_loss"]
    live = workspace.json("reports/live/stage2/metrics.json")
    assert 0 < live["utilisation"] < 1
    assert (workspace.root / "reports/live/stage2/0000050.mp4").stat().st_size > 1000
    events, tags = max(Path("reports/live/stage2/tensorboard").iterdir()).read_bytes(), set()
    while events:
        length = int.from_bytes(events[:8], "little")
        tags |= {value.tag for value in Event.FromString(events[12 : 12 + length]).summary.value}
        events = events[16 + length :]
    assert tags >= {"loss", "validation_loss", "gradient_norm", "tokens_per_second", "utilisation", "sample"}


def test_a_resumed_stage_ends_with_the_same_weights_past_a_half_written_checkpoint(workspace):
    workspace.set("train.recipe.ema=0.5", "runtime.checkpoint_minutes=1e-9")
    train(undisturbed := job_for(workspace, "stage5", "whole"), CPU)
    job, calls = job_for(workspace, "stage5", "resumed"), count()
    assert not train(job, CPU, stop_requested=lambda: next(calls) == 3)
    assert [path.name[-1] for path in sorted(job.checkpoints.iterdir())] == ["3", "4"]
    (job.checkpoints / "step-00000004/.metadata").unlink()
    assert train(job, CPU, stop_requested=lambda: next(calls) < 0)
    assert next(calls) == job.stage.steps + 1  # one step was done twice
    assert_close(weights(job.out), weights(undisturbed.out), atol=0, rtol=0)
    assert not torch.equal(*(weights(folder)["to_head.weight"] for folder in (job.out, "outputs/stages/stage5")))


def test_a_truncated_checkpoint_or_shard_is_named(workspace):
    train(job := job_for(workspace, "stage5", "out"), CPU, stop_requested=lambda: True)
    for pattern, message in (
        ("out/**/*.distcp", "step-00000001 is damaged"),
        ("data/clips/simulated/*/*.tar", "tar is damaged"),
    ):
        for path in workspace.root.glob(pattern):
            path.write_bytes(path.read_bytes()[:2000])
        with pytest.raises(UserError, match=message):
            train(job, CPU)
        shutil.rmtree(job.checkpoints, ignore_errors=True)


def test_a_stage_of_no_steps_hands_on_the_checkpoint_that_it_is_started_from(workspace, monkeypatch):
    monkeypatch.setattr(storage, "SHARD_BYTES", 50_000)
    workspace.set("train.stage5={steps: 0, start: outputs/stages/stage3}")
    train(job := job_for(workspace, "stage5", "out"), CPU)
    assert len(list(job.out.glob("*.safetensors"))) > 2
    assert_close(weights(job.out), weights("outputs/stages/stage3"), atol=0, rtol=0)


def test_a_loss_that_is_not_finite_reaches_no_checkpoint_and_names_the_clips(workspace):
    workspace.set("train.stage2.learning_rate=1e30")
    with pytest.raises(UserError, match=r"not finite .* pairs-0"):
        train(job := job_for(workspace, "stage2", "out"), CPU)
    assert not job.out.exists()
    assert not complete_checkpoints(job.checkpoints)


def test_latents_from_the_cache_from_a_url_and_made_on_the_fly_agree(workspace):
    def first_loss(job):
        with ThreadPoolExecutor(1) as threads:
            trainer = Trainer(job, CPU, threads)
            return trainer.loss(*next(trainer.read_ahead(trainer.steps())))

    workspace.set("train.stage4.shapes=[{frames: 5, height: 16, width: 32}]", "cache.sizes=[{height: 16, width: 32}]")
    workspace.set("cache.clips=all", "train.recipe={random_start: false, actor_dropout: 0, box_weight: 0}")
    on_the_fly = first_loss(job_for(workspace, "stage4", "out"))
    workspace.stage("encode", "simulated")
    workspace.stage("select")
    job = job_for(workspace, "stage4", "out")
    shutil.move("data/latents", "elsewhere/latents")
    assert first_loss(replace(job, data=Path("elsewhere").absolute().as_uri())) == pytest.approx(on_the_fly, rel=1e-3)


def test_an_edit_to_costly_work_needs_a_decision(workspace):
    def steps_and_weights():
        workspace.stage("train", "stage5")
        return workspace.json("outputs/logs/stage5/metrics.json")["step"], weights("outputs/stages/stage5")

    before = history(job := job_for(workspace, "stage5", ".codrive/state/train-stage5"))
    original = weights("outputs/stages/stage5")
    workspace.set("runtime.training.guard_hours=0", "train.stage5.learning_rate=0.002")
    with pytest.raises(UserError, match=r"8 trained steps.*learning_rate has changed from 0.0015 to 0.002"):
        steps_and_weights()
    workspace.run("codrive", "decide", "stage5", "continue")
    with pytest.raises(UserError, match=r"decide stage5 retrain\|keep`"):
        steps_and_weights()
    workspace.run("codrive", "decide", "stage5", "keep")
    assert_close(steps_and_weights(), (8, original), atol=0, rtol=0)

    workspace.set("train.stage5.steps=11")
    with pytest.raises(UserError, match="steps has changed from 8 to 11"):
        steps_and_weights()
    workspace.run("codrive", "decide", "stage5", "continue")
    assert steps_and_weights()[0] == 11
    assert history(job)[:8] == before

    workspace.set("train.recipe.seed=1")
    workspace.run("codrive", "decide", "stage5", "retrain")
    assert steps_and_weights()[0] == 11
    assert history(job)[0] != before[0]


@pytest.mark.slow
def test_the_trainer_saves_when_dvc_is_killed_and_its_checkpoint_can_be_exported(workspace):
    workspace.set("train.stage1.steps=1000000", "runtime.checkpoint_minutes=0.005")
    checkpoints = workspace.root / ".codrive/state/train-stage1/run/checkpoints"
    workspace.run("codrive", "clean", "train-stage1")
    with subprocess.Popen(["dvc", "repro", "train@stage1"]) as dvc:
        deadline = time.monotonic() + 180
        while not complete_checkpoints(checkpoints) and dvc.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        try:
            export_stage("stage1", None, workspace.params, Path("so far"))
        finally:
            children = psutil.Process(dvc.pid).children(recursive=True)
            dvc.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(children, timeout=30)
    alive = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in alive:
        process.kill()
    assert children
    assert not alive
    assert (checkpoints.with_name("stop")).exists()
    assert CoDrivePipeline.from_pretrained("so far").transformer.head.out.weight.any()
