"""The real backbone's classes, LoRA, several workers, and the rehearsal."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from typer.testing import CliRunner

from codrive.models import CoDrivePipeline
from codrive.pipeline.cli.app import app
from codrive.pipeline.cli.parity import SIDE, latent_difference
from codrive.pipeline.cli.rehearsal import rehearse
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.model_io.backbone import import_backbone
from codrive.pipeline.model_io.latents import EncodedClip
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.train.loop import Trainer, train
from codrive.pipeline.train.model import build
from tests.models.builders import random_cameras, stock_inputs
from tests.pipeline.train import split_step
from tests.pipeline.train.test_training import CPU, history, job_for, weights

RATES = {"learning_rate": 0.002, "final_learning_rate": 0.002}
SMALL = {"frames": 5, "height": 32, "width": 32}
# The paper's recipe, in place of the small generator's aids.
BACKBONE = [
    "model={reprojection: false, actors: false}",
    "cache.clips=all",
    "train.recipe={loss: velocity, box_weight: 0, perceptual: null, random_start: false, actor_dropout: 0}",
    *(f"train.stage{number}.excerpt=0" for number in range(1, 6)),
    f"train.stage1={json.dumps({'steps': 3, 'batch': 2, 'shapes': [SMALL, SMALL | {'frames': 9}]})}",
    f"train.stage2={json.dumps({'steps': 2, 'shapes': [SMALL], 'then': {'steps': 1, 'batch': 1} | RATES})}",
    "train.stage5={steps: 4, batch: 3}",
    "train.stage6.steps=0",
]
LORA = "train.recipe.lora_rank=2"
WIDE = "clips.width=64"  # whole tokens of Wan's
VARIANTS = {
    "hunyuan": [],
    "hunyuan-lora": [LORA, "train.recipe.optimizer=adamw"],
    "wan": [WIDE],
    "wan-lora": [WIDE, LORA],
}
CHECKPOINTS = {"hunyuan": "checkpoint", "wan": "wan_checkpoint"}
TORCHRUN = ["torchrun", "--master-addr", "127.0.0.1", "--master-port", "29617", "--nproc-per-node"]


@pytest.fixture(
    scope="session",
    params=[name if name == "hunyuan" else pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS],
)
def tuned(request, finished, tmp_path_factory):
    """All five stages, trained from a checkpoint folder."""
    checkpoint = request.getfixturevalue(CHECKPOINTS[request.param.removesuffix("-lora")])
    workspace = finished.copy(tmp_path_factory.mktemp(request.param) / "workspace")
    before = tree_hashes(checkpoint)
    workspace.set(f"model.pretrained={checkpoint}", *BACKBONE, *VARIANTS[request.param])
    stages = [
        "fit encoders",
        "encode simulated",
        "select",
        *(f"train stage{n}" for n in "123456"),
        "export",
        "generate",
    ]
    if WIDE in VARIANTS[request.param]:
        stages = ["simulate", "cases", *stages]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace.root)
        for stage in stages:
            workspace.stage(*stage.split())
    assert tree_hashes(checkpoint) == before
    return workspace


@pytest.fixture
def inside(tuned, tmp_path, monkeypatch):
    copy = tuned.copy(tmp_path / "workspace")
    monkeypatch.chdir(copy.root)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return copy


def test_five_stages_train_from_the_backbone_and_export_one_plain_model(inside):
    stock = weights(Path(inside.params.model.pretrained) / "transformer")
    exported = weights("outputs/model/transformer")
    changed = {name for name in stock if not torch.equal(stock[name], exported[name])}
    assert changed & {"transformer_blocks.0.attn.to_q.weight", "blocks.0.attn1.to_q.weight"}
    assert ("proj_out.weight" in changed) == (not inside.params.train.recipe.lora_rank)
    assert all(".to_camera_out." in name and exported[name].any() for name in exported.keys() - stock.keys())
    assert not any("camera" in name for name in weights("outputs/stages/stage1"))
    assert all(np.isfinite(list(case.values())).all() for case in inside.json("outputs/generated/losses.json").values())

    inside.set("train.stage5.start=outputs/stages/stage5")
    trained = build(job_for(inside, "stage5", "state").start, CPU)
    merged = CoDrivePipeline.from_pretrained("outputs/model").transformer
    inputs = stock_inputs(images=6, family=merged.config["family"]) | {"encoder_hidden_states": torch.randn(2, 7, 24)}
    if "image_embeds" in inputs:
        inputs["image_embeds"] = torch.randn(2, 3, 8)
    outputs = [model(**inputs, cameras=random_cameras(2, 3)).sample for model in (trained, merged)]
    assert_close(*outputs, atol=1e-4, rtol=0)


def test_a_backbone_becomes_causal_and_generates_a_scene(inside):
    inside.set("train.stage6={steps: 2, batch: 1, own_steps: 1}")
    for stage in ("select", "train stage6", "export"):
        inside.stage(*stage.split())
    assert inside.json("outputs/model/transformer/config.json")["causal"]
    pixels = np.random.default_rng(0).integers(256, size=(48, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("first.png")
    vehicle = "{images: {center: first.png}, start: [0, 0, 0], speed: 5, path: straight 6 m}"
    Path("scene.yaml").write_text(f"prompt: A street.\nrig: codrive\nvehicles: {{a: {vehicle}}}")
    assert CliRunner().invoke(app, ["generate", "scene.yaml", "--out", "out"], catch_exceptions=False).exit_code == 0
    assert Path("out/preview.mp4").stat().st_size


def check_same_step(inside, count, ways):
    inside.set("train.stage5.tasks=[{sources: [pairs], vehicles: 2}]", "train.recipe.caption_dropout=0.4")
    inside.stage("select")
    inside.run(*TORCHRUN, str(count), split_step.__file__, json.dumps(ways))
    loss, gradients = split_step.first_step(split_step.stage5("alone"))
    assert next(each for name, each in gradients.items() if "to_camera_out.weight" in name).abs().max() > 1e-4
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
@pytest.mark.parametrize("stage", ["stage4", "stage6"])
def test_two_ray_workers_take_the_steps_of_one_process(workspace, stage):
    before = history(job := job_for(workspace, stage, state := f".codrive/state/train-{stage}"))
    workspace.set("runtime.model_workers=2")
    workspace.run("rm", "-r", state, f"outputs/stages/{stage}", f"outputs/logs/{stage}")
    workspace.run("codrive", "stage", "train", stage)
    assert_close(history(job), before, rtol=1e-4, atol=0)


@pytest.mark.parametrize("family", ["hunyuan", pytest.param("wan", marks=pytest.mark.slow)])
def test_the_rehearsal_needs_no_data(family, request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reached = Counter()
    for owner, name in ((Trainer, "preview"), (Trainer, "validate"), (EncodedClip, "from_bytes")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name), reached))
    pretrained = f"model.pretrained={request.getfixturevalue(CHECKPOINTS[family])}"
    fewer = [f"train.stage{number}.steps=0" for number in (1, 3, 4)]
    changes = [pretrained, *BACKBONE, WIDE, *fewer, "train.stage5.batch=1", "runtime.training.preview_every=1000"]
    rehearse(validated(with_overrides(preset("smoke"), changes), ""))
    printed = capsys.readouterr().out
    assert "parity with diffusers" in printed
    assert printed.count("10 steps with a save and a resume") == 3
    assert (reached["preview"], reached["validate"]) == (3, 6)
    assert reached["from_bytes"] >= 20  # the two phases at the clips' own size


def counted(function, calls):
    def call(*arguments):
        calls[function.__name__] += 1
        return function(*arguments)

    return call


@pytest.mark.parametrize("family", CHECKPOINTS)
def test_the_parity_check_passes_in_bf16(family, request, tmp_path):
    source = request.getfixturevalue(CHECKPOINTS[family])
    import_backbone(source, tmp_path)
    image = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    assert 0 < latent_difference(source, tmp_path, image, "cpu", half=True) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("family", CHECKPOINTS)
def test_dvc_repro_from_the_backbone_with_the_additions(workspace, family, request):
    pretrained = f"model.pretrained={request.getfixturevalue(CHECKPOINTS[family])}"
    additions = "model={reprojection: true, actors: true, camera_pool: 2, reach: 40}"
    workspace.set(pretrained, *BACKBONE, WIDE, additions, "cache.clips=none")
    assert {"fit", "train@stage1", "report"} <= workspace.repro()
    assert workspace.json("reports/metrics.json")["codrive"]["psnr"] > 0
