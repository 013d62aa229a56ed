"""`codrive estimate` and the backbones' published sizes, against models traced without weights."""

import json
import shutil
import subprocess
from dataclasses import replace

import diffusers
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from typer.testing import CliRunner

from benchmarks import trace
from benchmarks.gpu_check.work import random_scene
from codrive.models import CoDriveTransformer
from codrive.models.catalogue import CATALOGUE, WAN
from codrive.models.flow import Conditions, Prompt, flow_loss
from codrive.pipeline.cli.app import app
from codrive.pipeline.cli.doctor import checks
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.params.training import Shape
from codrive.pipeline.train.cards import CARDS
from codrive.pipeline.train.costs import Dimensions
from codrive.pipeline.train.estimate import estimates, print_estimates, require_room
from codrive.pipeline.train.model import empty_model
from codrive.pipeline.train.optimizers import Updater
from codrive.pipeline.train.selection import model_for
from codrive.pipeline.train.stock import clip_groups, clips_for
from tests.models.builders import random_cameras


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def params_of(name, *changes):
    return validated(with_overrides(preset(name), changes), name, for_training=True)


def clips_of(params, stage):
    return clips_for(stage, params.train.stages[stage], clip_groups(params), params)


@pytest.mark.parametrize(("family", "billions"), [("hunyuan", 8.3), ("wan", 5.0)])
def test_at_full_size_every_stock_weight_keeps_its_name_and_shape(family, billions):
    backbone = CATALOGUE[family]
    with torch.device("meta"):
        stock = getattr(diffusers, backbone.denoiser_class)(**backbone.denoiser)
    assert stock.num_parameters() / 1e9 == pytest.approx(billions, abs=0.05)
    ours = {name: weight.shape for name, weight in CoDriveTransformer.from_backbone(stock).state_dict().items()}
    assert {name: weight.shape for name, weight in stock.state_dict().items()}.items() <= ours.items()


@pytest.mark.parametrize("family", CATALOGUE)
@pytest.mark.parametrize("rank", [0, 64])
def test_a_blocks_weights_and_muons_arithmetic_are_what_is_estimated(paper, family, rank):
    config = {**CATALOGUE[family].denoiser, "num_layers": 1}
    sizes = Dimensions.of_backbone(CATALOGUE[family], config)
    model = empty_model({"backbone": config, "family": family}, rank, torch.bfloat16)
    trained = [weight for weight in model.layers.parameters() if weight.requires_grad]
    assert sum(map(torch.numel, trained)) == pytest.approx(sizes.weights(rank)[0], rel=0.01)
    recipe = paper.train.recipe.model_copy(update={"lora_rank": rank})
    muon = Updater(model, recipe).optimizers[-1]
    for weight in trained:
        weight.grad = torch.empty_like(weight)
    with FlopCounterMode(display=False) as counter:
        muon.step()
    assert counter.get_total_flops() == pytest.approx(sizes.optimizer_flops(recipe, cameras=True), rel=0.01)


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
            expected = sizes.forward_flops(task.vehicles, sizes.rig_tokens(task, shape), stage.cameras, 0.5).total
            assert counter.get_total_flops() == pytest.approx(expected, rel=0.03)
            tokens.append(latents[0, :, :, 0].numel())
    assert tokens == [20_160, 3_840, 15_360, 11_520, 46_080, 23_040, 92_160, 46_080]


@pytest.mark.parametrize("rank", [0, 32])
def test_a_wan_step_costs_what_is_estimated(rank):
    config = {**WAN.denoiser, "num_layers": 2}
    model = empty_model({"backbone": config, "family": "wan"}, rank, torch.float32)
    model.patch_embedding.requires_grad_()  # so that the first block passes gradients on, as all the others do
    latents, conditions = random_scene(model, 2, 3, Shape(frames=61, height=256, width=448))
    with FlopCounterMode(display=False) as counter:
        flow_loss(model, latents, latents, latents.new_empty(1), conditions).backward()
    expected = Dimensions.of_backbone(WAN, config).forward_flops(2, 5376, True, 0.5).of_step(lora=rank > 0)
    assert counter.get_total_flops() == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_wans_largest_stage_fits_22_gb_and_is_estimated_within_15_percent():
    params = params_of("wan")
    estimate = max(estimates(params, 24), key=lambda each: each.gigabytes)
    traced = trace.trace_training(params, estimate)
    assert traced < estimate.gigabytes < min(1.15 * traced, 22)


@pytest.mark.parametrize(
    ("name", "card", "licence"),
    [
        ("wan", "RTX 4090", "Apache-2.0"),
        ("lora", "h100", "the EU"),
        ("node", "h100", "the EU"),
        ("paper", "a100", "the EU"),
    ],
)
def test_large_presets_fit_their_cards_and_name_their_licence(name, card, licence):
    for command in (["init", ".", "--preset", name], ["estimate", "--gpu", card]):
        assert licence in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert licence in dict(checks(params_of(name)))["licence"]()


def test_a_run_that_lacks_its_gpus_stops_at_once(tmp_path):
    subprocess.run(["codrive", "init", tmp_path, "--preset", "paper"], check=True)
    result = subprocess.run(["dvc", "repro"], cwd=tmp_path, capture_output=True, text=True)
    assert "model_workers is 64, and there are" in result.stderr


def test_the_papers_clips_are_counted_from_published_sizes(paper):
    assert [round(clips_of(paper, stage), -4) for stage in ("stage1", "stage2")] == [880_000, 30_000]


def test_every_group_of_an_ingested_source_is_counted():
    params = params_of("wan", "sources.mine={kind: video, root: videos}")
    assert clips_of(params, "stage1") is None
    kinds = 5 * [("train", 1, False)] + 7 * [("train", 3, True)] + 2 * [("test", 3, True)]
    rows = [
        {"source": "mine", "split": split, "vehicles": 1, "views": views, "posed": posed, "frames": 61}
        for split, views, posed in kinds
    ]
    layout.REAL_CLIPS.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), layout.REAL_CLIPS / "manifest.parquet")
    pairs = params.simulate.pairs.cases
    assert [clips_of(params, stage) for stage in ("stage1", "stage2")] == [pairs + 12, pairs + 7]


def test_a_task_without_clips_is_refused():
    with pytest.raises(UserError, match=r"train\.stage4 will find no suitable clip in pairs"):
        print_estimates(params_of("wan", "train.stage4.tasks=[{sources: [pairs], vehicles: 3}]"), CARDS["4090"])


def test_the_figures_are_those_of_the_named_model(wan_checkpoint, tmp_path):
    assert Dimensions.of(params_of("lora", "model.pretrained=someone/Wan2.2-TI2V-5B-Diffusers")).width == 3072
    assert Dimensions.of(params_of("lora", f"model.pretrained={wan_checkpoint}")).width == 32
    index = shutil.copytree(wan_checkpoint, tmp_path / "other") / "model_index.json"
    for change, cause in (
        ({"expand_timesteps": False}, "in another way"),
        ({"_class_name": "LTXPipeline"}, "is not an"),
    ):
        index.write_text(json.dumps(json.loads(index.read_text()) | change))
        with pytest.raises(UserError, match=cause):
            Dimensions.of(params_of("lora", "model.pretrained=other"))


def test_advice_leaves_out_what_is_set_already():
    def advice(*changes):
        with pytest.raises(UserError, match=r"needs about \d+ GB") as refusal:
            require_room(params_of("wan", *changes), 12)
        return str(refusal.value)

    ways = ("recompute", "micro_batch", "lora_rank")
    assert not any(way in advice() for way in (*ways, "shard", "sequence", "preset"))
    assert all(
        way in advice("runtime.training={recompute: false, micro_batch: 0}", "train.recipe.lora_rank=0") for way in ways
    )


def test_sizes_must_be_whole_tokens_of_the_backbone():
    with pytest.raises(UserError, match="multiples of 32"):
        params_of("wan", "clips.width=464")
