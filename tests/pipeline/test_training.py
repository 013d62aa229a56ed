import signal
import subprocess
import time
from collections import Counter
from dataclasses import replace
from itertools import count, islice

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from codrive.models import CoDriveTransformer
from codrive.models.flow import flow_loss
from codrive.pipeline.errors import UserError
from codrive.pipeline.params.training import Stage
from codrive.pipeline.stages import Context
from codrive.pipeline.train.batches import Loader, schedule
from codrive.pipeline.train.loop import train
from codrive.pipeline.train.optimizers import orthogonalised
from codrive.pipeline.train.stage import make_job

CPU = torch.device("cpu")


def job_for(workspace, stage, out):
    return replace(make_job(Context(workspace.params, stage, workspace.root, "code")), out=workspace.root / out)


def weights(folder):
    return load_file(folder / "diffusion_pytorch_model.safetensors")


def test_tasks_mix_evenly_and_each_clip_comes_once_an_epoch():
    rows = [
        {"id": index, "task": int(index >= 8), "frames": 5, "height": 8, "width": 8, "views": 1 if index < 2 else 3}
        for index in range(12)
    ]
    tasks = [{"sources": ["real"]}, {"sources": ["pairs"], "vehicles": 2}]
    stage = Stage(steps=1, batch=2, learning_rate=1, final_learning_rate=1, cameras=True, tasks=tasks)
    steps = list(islice(schedule(rows, stage, seed=0), 2000))
    single = [batch for task, batch in steps if task.vehicles == 1]
    assert 930 < len(single) < 1070
    assert Counter(row["id"] for batch in single[:40] for row in batch) == dict.fromkeys(range(8), 10)
    assert all(len({(row["task"], row["views"]) for row in batch}) == 1 for _, batch in steps)


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_muon_keeps_a_gradients_directions_and_evens_their_sizes(shape):
    torch.manual_seed(0)
    gradient = torch.randn(shape)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    sizes = left.mT @ orthogonalised(gradient) @ right.mT
    assert_close(sizes, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


def test_training_lowers_the_loss(workspace):
    workspace.set("train.stage2.steps=100")
    job = job_for(workspace, "stage2", "out")
    train(job, CPU)
    rows = pq.read_table(job.selection).to_pylist()
    loader = Loader(job.latents, job.stage, job.recipe, load_file(job.empty_prompt)["text"], seed=123, device=CPU)
    batch = loader.load(job.stage.tasks[0], 4 * rows, step=0, places=range(4 * len(rows)))
    before, after = (
        flow_loss(model, batch.latents, batch.noise, batch.time, batch.conditions).mean()
        for model in (job.start(), CoDriveTransformer.from_pretrained(job.out))
    )
    assert after < 0.9 * before


def test_a_resumed_stage_ends_with_the_same_weights(workspace):
    assert train(job_for(workspace, "stage5", "whole"), CPU)
    job, calls = job_for(workspace, "stage5", "resumed"), count()
    assert not train(job, CPU, stop_requested=lambda: next(calls) == 1)
    assert train(job, CPU, stop_requested=lambda: next(calls) < 0)
    assert next(calls) == job.stage.steps  # no step was done twice
    assert_close(weights(job.out), weights(workspace.root / "whole"), atol=0, rtol=0)
    workspace.set("train.stage5.learning_rate=0.1")
    assert job_for(workspace, "stage5", "other").checkpoint != job.checkpoint


def test_a_stage_of_no_steps_hands_its_start_on(workspace):
    workspace.set("train.stage5.steps=0")
    train(job_for(workspace, "stage5", "out"), CPU)
    assert_close(weights(workspace.root / "out"), weights(workspace.root / "outputs/stages/stage4"), atol=0, rtol=0)


def test_a_loss_that_is_not_finite_stops_the_stage_and_names_the_clips(workspace):
    workspace.set("train.stage2.learning_rate=1e30")
    with pytest.raises(UserError, match=r"not finite .* pairs-0"):
        train(job_for(workspace, "stage2", "out"), CPU)
    assert not (workspace.root / "out").exists()


@pytest.mark.parametrize(("stage", "batch"), [("stage3", 3), pytest.param("stage4", 1, marks=pytest.mark.slow)])
def test_two_ray_workers_take_the_same_steps_as_one_process(workspace, stage, batch):
    workspace.set(f"train.{stage}.batch={batch}")
    summaries = []
    for workers in (1, 2):
        workspace.set(f"runtime.model_workers={workers}")
        workspace.run("rm", "-r", f"outputs/stages/{stage}", f"outputs/logs/{stage}")
        workspace.run("codrive", "stage", "train", stage)
        summaries.append(workspace.json(f"outputs/logs/{stage}/metrics.json"))
    for name in ("loss", "gradient_norm"):
        assert summaries[1][name] == pytest.approx(summaries[0][name], rel=1e-4)


def test_the_trainer_saves_and_ends_when_dvc_is_killed(workspace):
    workspace.set("train.stage1.steps=1000000")
    loss = workspace.root / "outputs/logs/stage1/plots/metrics/loss.tsv"
    loss.unlink()
    with subprocess.Popen(["dvc", "repro", "train@stage1"]) as dvc:
        deadline = time.monotonic() + 180
        while not loss.exists() and dvc.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        children = psutil.Process(dvc.pid).children(recursive=True)
        dvc.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(children, timeout=30)
    alive = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in alive:
        process.kill()
    assert children
    assert not alive
    assert list(workspace.root.glob(".codrive/state/train-stage1/*.pt"))
