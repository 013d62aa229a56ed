"""What a step trains on, and what it starts from."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.generate.cases import generate_folder
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.loop import Trainer
from codrive.pipeline.train.run import make_job
from tests.pipeline.ingest.recordings import write_kitti
from tests.pipeline.workspaces import Workspace


def trainer_of(workspace, stage, **changes):
    job = make_job(Context(workspace.params, stage, Path("state"), "code"))
    return Trainer(replace(job, **changes), torch.device("cpu"), ThreadPoolExecutor(1))


def first_batches(trainer, count=2):
    samples = [
        [trainer.reader.read(step, place) for place in range(len(step.rows))] for step in islice(trainer.steps(), count)
    ]
    return samples, [trainer.batcher.batch(own, trainer.autocast) for own in samples]


def test_the_cache_changes_nothing_that_is_trained(workspace):
    workspace.set("train.recipe={random_start: false, actor_dropout: 0}")
    stages = ("stage2", "stage3", "stage4")
    uncached = {stage: first_batches(trainer_of(workspace, stage))[1] for stage in stages}
    workspace.set("cache.clips=all")
    workspace.stage("encode", "simulated")
    workspace.stage("select")
    for stage in stages:
        samples, batches = first_batches(trainer_of(workspace, stage))
        assert bool(samples[0][0].cached) == (stage == "stage4")  # the others lack some of the clip's cameras
        for ours, theirs in zip(batches, uncached[stage], strict=True):
            assert_close(ours.latents, theirs.latents)
            # In another order of vehicles, rounding may move single points into the next cell.
            assert (ours.conditions.reprojected - theirs.conditions.reprojected).abs().mean() < 1e-3
            assert_close(ours.conditions.cameras.world_from_camera, theirs.conditions.cameras.world_from_camera)


def test_samples_side_by_side_give_the_gradients_of_one_batch(workspace):
    def gradients(lanes):
        trainer = trainer_of(workspace, "stage2")
        trainer.lanes = lanes
        loss = trainer.loss(*next(trainer.read_ahead(islice(trainer.steps(), 1))))
        return loss, {name: weight.grad for name, weight in trainer.updater.weights.items()}

    threads = torch.get_num_threads()
    assert_close(gradients(2), gradients(1), atol=1e-5, rtol=1e-3)
    torch.set_num_threads(threads)


def test_a_motion_only_stage_trains_the_camera_branch_and_not_the_head(workspace):
    workspace.set("train.stage2.motion_only=true")
    with pytest.raises(UserError, match=r"stage2.motion_only needs .*motion_weight"):
        trainer_of(workspace, "stage2")
    workspace.set("train.recipe.motion_weight=1", "model.reprojection=false")
    workspace.stage("select")
    trainer = trainer_of(workspace, "stage2")
    for step, reading in trainer.read_ahead(islice(trainer.steps(), 2)):  # the motion's weights start at zero
        trainer.updater.update(step.number, step.learning_rate)
        trainer.loss(step, reading)
    gradients = {name: weight.grad for name, weight in trainer.updater.weights.items()}
    assert gradients["blocks.0.to_camera_out.weight"].any()
    assert all(gradient is None for name, gradient in gradients.items() if name.startswith("head."))


def test_the_causal_stage_goes_on_from_the_models_own_frames(workspace):
    workspace.set("train.stage6={steps: 8, free_steps: 0}")
    samples, batches = first_batches(trainer_of(workspace, "stage6"), 8)
    assert {own[0].own_steps for own in samples} == {0, 1}
    for own, batch in zip(samples, batches, strict=True):
        own.sort(key=lambda sample: sample.seed)
        scale = workspace.params.encoders.latent_scale
        recorded = [torch.tensor(sample.excerpt.frames[0, 0, [-5, -1]]).movedim(-1, 0) / 127.5 - 1 for sample in own]
        errors = (
            (batch.latents[:, None, 0, 0, -3:] / scale - torch.stack(recorded)).abs().mean(dim=(2, 4, 5)).amin(dim=1)
        )
        assert (errors[:, 1] < 1e-3).all()  # the target is the recording
        assert ((errors[:, 0] > 0.01) == bool(own[0].own_steps)).all()


def test_a_stage_1_model_generates_although_reprojection_is_on(workspace, tmp_path):
    generate_folder(layout.BENCHMARK, layout.MODEL, layout.CHECKPOINTS / "stage1", workspace.params, tmp_path / "out")
    assert list((tmp_path / "out/codrive").glob("*.tar"))


@pytest.mark.parametrize("start", ["model", "stages/stage5"])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_denoiser_starts_only_beside_its_own_encoders(workspace, tmp_path, start, recorded):
    other = shutil.copytree("outputs", tmp_path / "other")
    if not recorded:  # as in version 1
        for record in other.rglob(layout.TRAINED_WITH):
            record.unlink()
    workspace.set(f"train.stage1.start={other / start}")
    make_job(context := Context(workspace.params, "stage1", Path("state"), "code"))

    file = layout.ENCODERS / "text_encoder/model.safetensors"
    weights = {name: 2 * weight for name, weight in load_file(file).items()}
    file.unlink()
    save_file(weights, file)
    with pytest.raises(UserError, match=r"(?s)another codec or text encoder.*--from"):
        make_job(context)


@pytest.mark.slow
def test_init_from_a_model_goes_on_from_it_with_all_its_parts(finished, tmp_path):
    write_kitti(drive := tmp_path / "video/drive", 20, landmarks=[(8.0, -1.0, 40.0)])
    model = finished.root / "outputs/model"
    options = ["--from", model, "--preset", "smoke", "--set", f"sources.mine.root={drive.parent}"]
    finished.run("codrive", "init", tmp_path / "tuned", *options, "--set", "caption.backend=none")
    tuned = Workspace(tmp_path / "tuned")
    tuned.set("sources.mine={held_out_end: 0.5, held_out_gap: 0}")
    tuned.repro()
    result = tuned.root / "outputs/model"
    for part in ("vae", "text_encoder"):
        assert tree_hashes(result / part) == tree_hashes(model / part)
    assert tree_hashes(result / "depth") != tree_hashes(model / "depth")
    assert "mine" in tuned.sources_seen(5)
    assert {"codrive", "before", "frozen"} <= tuned.json("reports/metrics.json")["held_out"].keys()
    assert json.loads((result / "transformer/config.json").read_text())["causal"]
    before, after = (load_file(next((folder / "transformer").glob("*.safetensors"))) for folder in (model, result))
    assert 0 < (after["to_head.weight"] - before["to_head.weight"]).norm() < 0.5 * before["to_head.weight"].norm()
