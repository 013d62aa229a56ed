"""The whole pipeline, through the real `dvc repro`."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from codrive.models import Cameras, CoDrivePipeline
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.params.files import read_yaml
from tests.pipeline.ingest.recordings import numbered_frames, write_kitti, write_video

TRAINING = {f"train@stage{number}" for number in range(1, 7)}
AFTER_TRAINING = {"export", "generate", "evaluate", "report"}


def test_a_second_run_does_nothing(finished):
    assert finished.repro() == set()
    assert str(finished.root) not in (finished.root / "dvc.lock").read_text()


def test_the_report_has_scores_and_every_file_it_shows(finished):
    metrics = finished.json("reports/metrics.json")
    methods = {"codrive", "reprojection", "frozen", "blurred", "recorded", "exact"}
    assert set(metrics) == methods | {"long", "undefined", "protocol"}
    assert metrics["blurred"]["psnr"] > metrics["frozen"]["psnr"]
    page = (finished.root / "reports/index.html").read_text()
    assert f"{metrics['codrive']['pose_loss_ratio']:.2f}" in page
    assert "stand in for real posed data" in page
    videos = [f"assets/{name}.mp4" for name in re.findall(r'<option value="(.+?)"', page)]
    assert len(videos) == 3
    shown = [*re.findall(r'src="(.+?)"', page), *videos]
    assert all((finished.root / "reports" / path).stat().st_size > 1000 for path in shown)


def test_a_caption_stays_text_in_the_report(workspace):
    pq.write_table(pa.table({"id": ["clip"], "caption": ["<script>alert(1)</script>"]}), "data/captions.parquet")
    workspace.run("codrive", "stage", "report")
    page = (workspace.root / "reports/index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>" not in page


def test_the_camera_branch_is_added_in_stage_2(finished):
    def branch(stage):
        weights = load_file(finished.root / f"outputs/stages/stage{stage}/diffusion_pytorch_model.safetensors")
        return weights.get("blocks.0.to_camera_out.weight")

    assert branch(1) is None
    assert branch(2).any()
    assert not torch.equal(branch(4), branch(5))


def test_the_exported_model_generates_from_python(finished):
    pipeline = CoDrivePipeline.from_pretrained(finished.root / "outputs/model")
    clip = next(read_clips(finished.root / "data/clips/simulated/benchmark"))
    first = clip.frames()[:, :, 0]
    cameras = Cameras.from_pixels(clip.calibration.world_from_camera, clip.calibration.intrinsics, *first.shape[2:4])
    video = pipeline(first, cameras, clip.meta.description)
    assert video.shape == clip.frames().shape
    assert np.abs(video[:, :, 0].astype(int) - first).mean() < 15
    assert (pipeline.config.steps, pipeline.scheduler.config.shift) == (2, finished.params.sampler.shift)


@pytest.mark.slow
def test_runtime_settings_rerun_nothing_and_the_sampler_reruns_no_training(workspace):
    workspace.set("runtime.workers=2", "runtime.checkpoint_minutes=1")
    assert workspace.repro() == set()
    workspace.set("sampler.steps=1")
    assert workspace.repro() == AFTER_TRAINING


@pytest.mark.slow
def test_ray_workers_simulate_the_same_bytes(workspace, finished):
    workspace.set("runtime.workers=2")
    workspace.run("rm", "-rf", "data/clips/simulated", ".codrive/state")
    workspace.run("codrive", "stage", "simulate")
    assert tree_hashes(workspace.root / "data/clips") == tree_hashes(finished.root / "data/clips")


def check_sources_come_and_go(workspace, unposed, posed):
    model = tree_hashes(workspace.root / "outputs/model")
    workspace.set(f"sources.dashcam.root={unposed}", f"sources.kitti.root={posed}", "train.stage1.steps=12")
    assert (
        workspace.repro()
        == {"ingest", "data_report", "caption", "cases", "encode_real", "select"} | TRAINING | AFTER_TRAINING
    )
    captions = pq.read_table("data/captions.parquet").to_pylist()
    assert {row["id"].split("-")[0] for row in captions} == {"dashcam", "kitti"}
    assert all(len(row["caption"].split()) >= 3 for row in captions)
    assert [workspace.sources_seen(stage) for stage in (1, 2, 4, 5)] == [
        {"pairs", "dashcam", "kitti"},
        {"pairs", "kitti"},
        {"pairs"},
        {"pairs", "kitti"},
    ]
    assert "stand in for real" not in (workspace.root / "reports/index.html").read_text()
    assert tree_hashes(workspace.root / "outputs/model") != model

    workspace.set("sources=", "train.stage1.steps=6")
    assert not workspace.repro() & ({"simulate", "fit", "encode_simulated"} | TRAINING)
    assert tree_hashes(workspace.root / "outputs/model") == model
    assert set().union(*map(workspace.sources_seen, range(1, 6))) == {"pairs", "stand_in"}
    assert not list(workspace.root.glob("data/*/real/*.tar"))


@pytest.mark.slow
def test_own_video_is_captioned_and_trained_on_until_it_is_removed(workspace, tmp_path):
    write_video(tmp_path / "dashcam/drive.mp4", numbered_frames(9))
    write_kitti(tmp_path / "kitti")
    check_sources_come_and_go(workspace, tmp_path / "dashcam", tmp_path / "kitti")


@pytest.mark.slow
def test_real_files_are_captioned_and_trained_on_until_they_are_removed(workspace, samples):
    check_sources_come_and_go(workspace, samples / "dashcam", samples / "kitti")


@pytest.mark.slow
def test_four_vehicles_are_trained_on_in_mixed_groups_generated_and_scored(workspace):
    workspace.set("simulate={pairs: {vehicles: 4}, benchmark: {vehicles: 4}}", "model={reach: 8, rope_width: per_view}")
    workspace.set("train.stage4.tasks=[{sources: [pairs], vehicles: 2}, {sources: [pairs], vehicles: 4}]")
    workspace.repro()
    assert {len(clip.meta.vehicles) for clip in read_clips(workspace.root / "outputs/generated/codrive")} == {4}
    scores = pq.read_table(workspace.root / "outputs/scores/cases.parquet").to_pylist()
    assert {(len(case["ade"]), len(case["cd"])) for case in scores if case["method"] == "codrive"} == {(4, 1)}
    assert sum(workspace.json("outputs/scores/summary.json")["gates"]["synthetic"].values()) == 2 * 12 * 3 * 9


@pytest.mark.slow
def test_a_rig_of_six_cameras_runs_from_the_parameters_to_the_report(workspace):
    cameras = read_yaml(Path(__file__).parents[3] / "examples/six_cameras.yaml")["rig"]["cameras"]
    workspace.set(f"simulate.rig.cameras={json.dumps(cameras)}")
    assert workspace.repro() >= TRAINING | AFTER_TRAINING
    for clip in read_clips(workspace.root / "outputs/generated/codrive"):
        assert set(clip.meta.views) == cameras.keys()
        assert len({lens[0, 0].round(3) for lens in clip.calibration.intrinsics[0]}) == 2
    assert sum(workspace.json("outputs/scores/summary.json")["gates"]["synthetic"].values()) == 2 * 2 * 6 * 9
    assert "back_left" in (workspace.root / "reports/index.html").read_text().replace("back left", "back_left")
