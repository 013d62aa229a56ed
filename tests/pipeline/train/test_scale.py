"""The real backbone's classes, LoRA, several workers, and the paper's sizes."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import HunyuanVideo15Transformer3DModel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from codrive.models import CoDrivePipeline, CoDriveTransformer
from codrive.models.flow import Conditions, Prompt, flow_loss
from codrive.pipeline.cli.rehearsal import rehearse
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.train.costs import HUNYUAN, Dimensions
from codrive.pipeline.train.estimate import estimates, require_room
from codrive.pipeline.train.loop import train
from codrive.pipeline.train.model import build, empty_model
from codrive.pipeline.train.selection import model_for
from tests.models.builders import random_cameras, stock_inputs
from tests.pipeline.train import split_step
from tests.pipeline.train.test_training import CPU, history, job_for, weights

RATES = {"learning_rate": 0.002, "final_learning_rate": 0.002}
SMALL, LARGE = ({"frames": 5, "height": side, "width": side} for side in (16, 32))
BACKBONE = [
    "model.reprojection=false",
    f"train.stage1={json.dumps({'steps': 3, 'batch': 2, 'shapes': [SMALL, LARGE | {'frames': 9}]})}",
    f"train.stage2={json.dumps({'steps': 2, 'shapes': [SMALL], 'then': {'steps': 1, 'batch': 1} | RATES})}",
    "train.stage5={steps: 4, batch: 3}",
]
TORCHRUN = ["torchrun", "--master-addr", "127.0.0.1", "--master-port", "29617", "--nproc-per-node"]


@pytest.fixture(scope="session", params=["full", pytest.param("lora", marks=pytest.mark.slow)])
def tuned(request, finished, checkpoint, tmp_path_factory):
    """All five stages, trained from the checkpoint folder."""
    workspace, before = finished.copy(tmp_path_factory.mktemp(request.param) / "workspace"), tree_hashes(checkpoint)
    workspace.set(f"model.pretrained={checkpoint}", *BACKBONE)
    if request.param == "lora":
        workspace.set("train.recipe={lora_rank: 2, optimizer: adamw}")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace.root)
        for stage in (
            "fit encoders",
            "encode simulated",
            "select",
            *(f"train stage{n}" for n in "123456"),
            "export",
            "generate",
        ):
            workspace.stage(*stage.split())
    assert tree_hashes(checkpoint) == before
    return workspace


@pytest.fixture
def inside(tuned, tmp_path, monkeypatch):
    copy = tuned.copy(tmp_path / "workspace")
    monkeypatch.chdir(copy.root)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return copy


def test_five_stages_train_from_the_backbone_and_export_one_plain_model(inside, checkpoint):
    stock, exported = weights(checkpoint / "transformer"), weights("outputs/model/transformer")
    changed = {name for name in stock if not torch.equal(stock[name], exported[name])}
    assert "transformer_blocks.0.attn.to_q.weight" in changed
    assert ("proj_out.weight" in changed) == (not inside.params.train.recipe.lora_rank)
    assert all(".to_camera_out." in name and exported[name].any() for name in exported.keys() - stock.keys())
    assert not any("camera" in name for name in weights("outputs/stages/stage1"))
    assert all(np.isfinite(list(case.values())).all() for case in inside.json("outputs/generated/losses.json").values())

    inside.set("train.stage5.start=outputs/stages/stage5")
    inputs = stock_inputs(images=6) | {
        "encoder_hidden_states": torch.randn(2, 7, 24),
        "image_embeds": torch.randn(2, 3, 8),
    }
    models = (
        build(job_for(inside, "stage5", "state").start, CPU),
        CoDrivePipeline.from_pretrained("outputs/model").transformer,
    )
    assert_close(*(model(**inputs, cameras=random_cameras(2, 3)).sample for model in models), atol=1e-4, rtol=0)


def check_same_step(inside, count, ways):
    inside.set("train.stage5.tasks=[{sources: [pairs], vehicles: 2}]", "train.recipe.caption_dropout=0.4")
    inside.stage("select")
    inside.run(*TORCHRUN, str(count), split_step.__file__, json.dumps(ways))
    loss, gradients = split_step.first_step(split_step.stage5("alone"))
    assert gradients["transformer_blocks.0.attn.to_camera_out.weight"].abs().max() > 1e-4
    for name in ways:
        their_loss, theirs = torch.load(f"{name}.pt")
        assert their_loss == pytest.approx(loss, rel=1e-5)
        assert not any(theirs[key].any() for key in theirs.keys() - gradients.keys())  # compiling gives zeros for None
        for key, gradient in gradients.items():
            assert (theirs[key] - gradient).norm() <= 1e-4 * gradient.norm() + 1e-8, (name, key)
    # Their checkpoint continues in one process.
    train(resumed := split_step.stage5("stopped"), CPU)
    train(alone := split_step.stage5("alone"), CPU)
    assert [step["loss"] for step in history(resumed)] == pytest.approx(
        [step["loss"] for step in history(alone)], rel=1e-4
    )


def test_sharded_copied_and_sequence_parallel_workers_take_the_step_of_one_process(inside):
    ways = {"sharded": {"micro_batch": 1}, "copied": {"shard": 1}, "sequence": {"sequence": 2, "recompute": True}}
    check_same_step(inside, 2, ways)


@pytest.mark.slow
def test_four_workers_in_every_way_at_once(inside):
    check_same_step(inside, 4, {"all": {"shard": 2, "sequence": 2, "recompute": True, "micro_batch": 1}})


@pytest.mark.slow
def test_compiled_blocks_take_the_same_step(inside):
    check_same_step(inside, 2, {"compiled": {"compile": True, "recompute": True, "sequence": 2}})


@pytest.mark.slow
def test_torchrun_in_bf16_with_previews_and_dvc_adopts_the_result(inside):
    reference = history(job := job_for(inside, "stage5", ".codrive/state/train-stage5"))
    inside.set("train.recipe={precision: bf16, ema: 0.9}", "runtime.training={preview_every: 2, recompute: true}")
    inside.run(*TORCHRUN, "2", "-m", "codrive.pipeline.train.torchrun", "stage5")
    assert history(job) != reference
    assert [step["loss"] for step in history(job)] == pytest.approx([step["loss"] for step in reference], rel=0.03)
    written = next(job.out.glob("*.safetensors")).stat()
    inside.stage("train", "stage5")
    assert next(Path("outputs/stages/stage5").glob("*.safetensors")).stat().st_ino == written.st_ino
    assert {weight.dtype for weight in weights(job.out).values()} == {torch.float32}


@pytest.mark.slow
def test_two_ray_workers_take_the_steps_of_one_process(workspace):
    before = history(job := job_for(workspace, "stage4", ".codrive/state/train-stage4"))
    workspace.set("runtime.model_workers=2")
    workspace.run("rm", "-r", ".codrive/state/train-stage4", "outputs/stages/stage4", "outputs/logs/stage4")
    workspace.run("codrive", "stage", "train", "stage4")
    assert_close(history(job), before, rtol=1e-4, atol=0)


def test_the_rehearsal_needs_no_data(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    changes = [
        f"model.pretrained={checkpoint}",
        *BACKBONE,
        "train.stage3.steps=0",
        "train.stage4.steps=0",
        "train.stage5.batch=1",
    ]
    rehearse(validated(with_overrides(preset("smoke"), changes), ""))
    printed = capsys.readouterr().out
    assert "parity with diffusers" in printed
    assert printed.count("10 steps with a save and a resume") == 4


@pytest.mark.slow
def test_dvc_repro_from_the_backbone(workspace, checkpoint):
    workspace.set(f"model.pretrained={checkpoint}", *BACKBONE, "model.reprojection=true", "cache.clips=none")
    assert {"fit", "train@stage1", "report"} <= workspace.repro()
    assert workspace.json("reports/metrics.json")["codrive"]["psnr"] > 0


def test_at_full_size_every_stock_weight_keeps_its_name_and_shape():
    with torch.device("meta"):
        stock = HunyuanVideo15Transformer3DModel()
    ours = {name: weight.shape for name, weight in CoDriveTransformer.from_backbone(stock).state_dict().items()}
    assert {name: weight.shape for name, weight in stock.state_dict().items()}.items() <= ours.items()
    assert Dimensions.of_config(stock.config) == Dimensions.of_config(HUNYUAN)
    for rank in (0, 64):
        trained = [
            weight
            for weight in empty_model({"backbone": {}}, rank, torch.bfloat16).parameters()
            if weight.requires_grad
        ]
        assert sum(map(torch.numel, trained)) == pytest.approx(Dimensions.of_config(HUNYUAN).weights(rank)[0], rel=0.03)


class NotAllZero(TorchDispatchMode):
    """Meta tensors have no values, so answer the one question that the model asks of them."""

    def __torch_dispatch__(self, function, _, arguments, options=None):
        asked = function is torch.ops.aten._local_scalar_dense.default and arguments[0].is_meta
        return True if asked else function(*arguments, **options or {})


@pytest.mark.parametrize("blocks", [2, pytest.param(54, marks=pytest.mark.slow)])
def test_a_step_of_every_paper_phase_traces_and_costs_what_is_estimated(paper, blocks):
    stages, sizes, tokens = list(paper.train.stages.values()), replace(Dimensions.of(paper), blocks=blocks), []
    for index, stage in enumerate(stages):
        config = {"backbone": {"num_layers": blocks}} | model_for(stages[: index + 1], paper)["options"]
        model = empty_model(config, 0, torch.bfloat16)
        for shape, task in ((phase.shapes[-1], task) for phase in stage.phases for task in stage.tasks):
            rig, frames = (task.vehicles, 3 if task.views == "all" else 1), shape.frames // 4 + 1
            latents = torch.empty(1, *rig, 32, frames, shape.height // 16, shape.width // 16, device="meta")
            cameras = random_cameras(*rig, frames, batch=1) if stage.cameras else None
            images = latents.new_empty(1, task.vehicles, 729, 1152)
            conditions = Conditions(latents[:, :, :, :, :1], [Prompt(torch.empty(121, 3584))], cameras, None, images)
            with NotAllZero(), FlopCounterMode(display=False) as counter:
                loss = flow_loss(model, latents, latents, latents.new_empty(1), conditions)
            loss.backward()
            assert model.x_embedder.proj.weight.grad is not None
            expected = sizes.forward_flops(task.vehicles, sizes.rig_tokens(task, shape), stage.cameras, 0.5)
            assert counter.get_total_flops() == pytest.approx(expected, rel=0.03)
            tokens.append(latents[0, :, :, 0].numel())
    assert tokens == [20_160, 3_840, 15_360, 11_520, 46_080, 23_040, 92_160, 46_080]


@pytest.mark.parametrize("name", ["lora", "node", "paper"])
def test_large_presets_are_estimated_to_fit_and_say_at_once_when_they_cannot_run(name, tmp_path):
    subprocess.run(["codrive", "init", tmp_path, "--preset", name], check=True)
    assert "GPU-hours" in subprocess.check_output(["codrive", "estimate"], cwd=tmp_path, text=True)
    params = validated(with_overrides(preset(name), ["runtime.training.recompute=false"]), name, for_training=True)
    with pytest.raises(UserError, match=r"needs about \d+ GB"):
        require_room(params, 80)
    if name == "paper":
        assert [round(phase.clips, -4) for phase in estimates(params)][:2] == [880_000, 30_000]
        result = subprocess.run(["dvc", "repro"], cwd=tmp_path, capture_output=True, text=True)
        assert "model_workers is 64, and there are" in result.stderr
