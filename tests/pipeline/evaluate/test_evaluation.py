"""The benchmark on simulated and real video, and through its commands."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from codrive.pipeline.cli.evaluate import evaluate_folder, export_cases
from codrive.pipeline.clips.format import Calibration, Truth
from codrive.pipeline.clips.shards import read_clips, write_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.analyses import agreement, sensitivity
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.case_selection import pace, shared_view
from codrive.pipeline.evaluate.cases import shortened
from codrive.pipeline.evaluate.methods import Method
from codrive.pipeline.evaluate.perceiver import Perceiver
from codrive.pipeline.evaluate.scoring import Scorer, score_control
from codrive.pipeline.evaluate.targets import Targets, score_instances
from codrive.pipeline.generate.cases import generate_folder
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.stages import select
from tests.pipeline.ingest.recordings import numbered_frames, write_video

EXACT = ("evaluate.depth.kind=exact", "evaluate.detector.kind=exact", "runtime.workers=1")
NO_OTHER_CARS = ("simulate.planning.background.vehicles=0", "simulate.planning.road_users.cut_ins=0")
FOLLOWING, ONCOMING, TURNING = 1, 2, 3


def params(*overrides):
    return validated(with_overrides(preset("quick"), [*EXACT, *overrides]), "test")


def film(number, *overrides):
    settings = params("clips={frames: 13, height: 144, width: 240}", *overrides)
    recorder = Recorder(BuiltinSimulator(), settings.clips, settings.simulate.planning, settings.simulate.rig)
    return recorder.record(Case(f"case{number}", "test", "test", "downtown", 2, number, seed=0, truth_every=1))[0]


@pytest.fixture(scope="module")
def clips():
    return {number: film(number, *NO_OTHER_CARS) for number in (FOLLOWING, ONCOMING, TURNING)}


def scorer(*overrides):
    return Scorer(Path(), {}, Perceiver(params(*overrides).evaluate, Path(), "cpu"), with_features=False)


def showing(clip, index):
    """The clip's pixels and truth rearranged, under its own commanded cameras."""
    truth = Truth(clip.truth.frames, clip.truth.depth[index], clip.truth.boxes[index])
    return replace(clip, truth=truth), np.ascontiguousarray(clip.frames()[index])


def control_error(clip, frames, *overrides):
    scores, scoring = CaseScores(), scorer(*overrides)
    score_control(scores, frames, clip.calibration, scoring.perceive(clip, frames), scoring.perceiver.settings)
    return max(scores.observations["ade"])


@pytest.mark.parametrize("matcher", ["flow", "sift"])
def test_odometry_follows_a_turn(clips, matcher):
    assert control_error(clips[TURNING], clips[TURNING].frames(), f"evaluate.matcher={matcher}") < 0.3


def test_odometry_on_small_frames_is_not_held_back_by_the_steps_of_lane_markings():
    small = [film(number, "clips={frames: 17, height: 48, width: 80}") for number in (FOLLOWING, ONCOMING, 5, 7)]
    assert np.mean([control_error(clip, clip.frames()) for clip in small]) < 0.5


@pytest.mark.slow
def test_odometry_from_the_road_follows_a_turn_at_the_papers_size():
    clip = film(TURNING, *NO_OTHER_CARS, "clips={height: 384, width: 640}")
    assert control_error(clip, clip.frames(), "evaluate.camera_height=1.65") < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("matcher", ["flow", "sift"])
def test_odometry_at_the_papers_size_with_a_turn_and_a_stop(matcher):
    clip = film(TURNING, "clips={frames: 61, height: 384, width: 640}")
    times = np.array([*range(25), *[25] * 10, *range(25, 51)])
    stopping, frames = showing(clip, np.s_[:, :, times])
    stopping = replace(
        stopping, calibration=Calibration(clip.calibration.world_from_camera[times], clip.calibration.intrinsics)
    )
    assert control_error(stopping, frames, f"evaluate.matcher={matcher}") < 0.3


@pytest.mark.parametrize("tracker", ["bytetrack", "botsort"])
def test_hit_is_high_in_place_and_low_four_metres_aside(clips, tracker):
    hits = {}
    for sideways in (0, 4):
        scores = CaseScores()
        for clip in clips.values():
            frames = clip.frames()
            targets = Targets.of(clip, params().evaluate, sideways)
            score_instances(scores, frames, clip.calibration, targets, scorer().perceive(clip, frames), tracker)
        hits[sideways] = np.mean(scores.observations["hit"])
    assert hits[0] >= 0.9
    assert hits[4] <= 0.3


@pytest.mark.parametrize(
    ("index", "worse"),
    [
        (np.s_[:, :, ::-1], ["ade", "dtw", "cd", "re", "hit"]),
        (np.s_[:, :, np.minimum(2 * np.arange(13), 12)], ["ade", "dtw", "cd", "re", "hit"]),
        (np.s_[::-1], ["ade", "dtw", "cd", "re", "hit"]),
    ],
    ids=["reversed", "sped up", "swapped"],
)
def test_a_wrong_video_scores_worse_than_the_recording(clips, index, worse):
    def means(index):
        scores = CaseScores()
        for clip in clips.values():
            scorer().score_geometry(scores, *showing(clip, index))
        return {metric: np.mean(scores.observations[metric]) for metric in worse}

    right, wrong = means(np.s_[:]), means(index)
    assert all(
        wrong[metric] < right[metric] if metric == "hit" else wrong[metric] > right[metric] for metric in worse
    ), (right, wrong)


def test_all_four_consistency_metrics_worsen_under_figure_5(clips, tmp_path):
    write_shard(tmp_path, "shard", [shortened(clip, 5, 10) for clip in clips.values()])
    sensitivity(tmp_path, params(), tmp_path / "out")
    curves = {
        metric: [point["value"] for point in points]
        for metric, points in json.loads((tmp_path / "out/sensitivity.json").read_text()).items()
    }
    assert (np.diff(curves["cd"]) > 0).all()
    assert (np.diff(curves["re"]) > 0).all()
    assert curves["hit"][0] > curves["hit"][2] > curves["hit"][4]
    assert curves["le"][0] < curves["le"][1]


def test_vehicles_that_drive_apart_share_no_view(clips):
    clip = clips[ONCOMING]
    assert shared_view(clip, 13) > 0.1
    poses = clip.calibration.world_from_camera.copy()
    poses[:, :, :, :3, 3] = poses[:, ::-1, :, :3, 3].copy()  # back to back
    assert shared_view(replace(clip, calibration=replace(clip.calibration, world_from_camera=poses)), 1) < 0.02


@pytest.mark.parametrize(("rate", "shown"), [(24, [0, 2, 5, 7, 10]), (8, [0, 1, 2, 2, 3])])
def test_other_rates_are_resampled_by_time(clips, tmp_path, rate, shown):
    clip = shortened(clips[ONCOMING], 5, 10)
    for camera in clip.meta.cameras:
        write_video(tmp_path / clip.id / f"{camera}.mp4", numbered_frames(12, 60, 96), rate)
    frames = Method("external", tmp_path).frames(clip, clip.frames(), pytest.fail)
    tens, ones = ((frames[1, 2, :, [5, -5], 40, 0] - 20.0) / 18).round()
    assert (10 * tens + ones).tolist() == shown


def test_a_missing_view_and_a_short_video_are_named(clips, tmp_path):
    clip, method = clips[ONCOMING], Method("external", tmp_path)
    write_video(tmp_path / clip.id / "a_left.mp4", numbered_frames(6, 60, 96))
    with pytest.raises(UserError, match=r"a_center\.mp4 is missing"):
        method.stamp(clip.id, clip.meta.cameras)
    with pytest.raises(UserError, match=r"a_left\.mp4 ends after 0\.5 s, and the case lasts 1\.2 s"):
        method.frames(clip, clip.frames(), pytest.fail)


def test_exported_cases_come_back_as_an_external_method(workspace):
    export_cases(Path("data/benchmark"), Path("cases"))
    for folder in Path("cases").iterdir():
        assert json.loads((folder / "case.json").read_text())["prompt"]
        for image in folder.glob("*.png"):
            write_video(image.with_suffix(".mp4"), [cv2.imread(str(image))[..., ::-1]] * 17, rate=20, pix_fmt="yuv444p")
    for out in ("one", "two"):
        evaluate_folder(Path("data/benchmark"), Path("cases"), workspace.params, Path(out))
    metrics = workspace.json("one/metrics.json")
    assert metrics["external"]["psnr"] == pytest.approx(metrics["frozen"]["psnr"], abs=0.1)
    assert metrics["external"]["ade"] == pytest.approx(metrics["frozen"]["ade"], abs=0.05)
    assert metrics["recorded"] == workspace.json("reports/metrics.json")["recorded"]
    assert workspace.json("one/summary.json") == workspace.json("two/summary.json")


def test_a_stages_checkpoint_is_scored_on_single_vehicles(workspace):
    workspace.set("evaluate.image_features={kind: dinov2, model: facebook/dinov2-small}")
    clips = Path("data/clips/simulated/stand_in")
    generate_folder(clips, Path("outputs/model"), Path("outputs/stages/stage3"), workspace.params, Path("videos"))
    evaluate_folder(clips, Path("videos/codrive"), workspace.params, Path("scores"))
    scores = workspace.json("scores/metrics.json")["external"]
    assert {metric for metric, value in scores.items() if value is not None} == {
        "ade",
        "dtw",
        "actor_hit",
        "psnr",
        "fdd",
        "fdd_image",
    }


def test_another_tracker_gives_much_the_same_hit(workspace):
    workspace.set("evaluate.tracker=botsort")
    agreement(workspace.params, Path("out"))
    assert workspace.json("out/summary.json")["evaluators"]["tracker"] == "botsort"
    # Hit is the only score that needs tracks, and at this size only the simulator's own boxes give any.
    hit = workspace.json("out/agreement.json")["metrics"]["hit"]
    assert hit["before"]["exact"] > 0.5
    assert hit["after"]["exact"] == pytest.approx(hit["before"]["exact"], abs=0.1)


@pytest.mark.parametrize(("rest", "expected"), [(True, {"street1"}), (False, set())])
def test_real_pairs_outside_the_benchmark_are_trained_on_only_when_asked(workspace, rest, expected):
    pair = next(read_clips(Path("data/clips/simulated/pairs")))
    real = [
        replace(pair, id=f"mars-{n}", meta=pair.meta.model_copy(update={"source": "mars", "scene": f"street{n}"}))
        for n in range(2)
    ]
    write_shard(Path("data/clips/real"), "mars", real)
    write_shard(Path("data/benchmark"), "benchmark", real[:1])
    workspace.set("sources.mars.root=.", f"cases={{real_sources: [mars], train_on_the_rest: {rest}}}")
    workspace.set("train.stage4.tasks=[{sources: [pairs, real], vehicles: 2}]")
    select.run(Context(workspace.params, "", workspace.root, "code"))
    chosen = pq.read_table("data/selections/stage4.parquet").to_pylist()
    assert {row["scene"] for row in chosen if row["source"] == "mars"} == expected


def test_a_scene_in_the_benchmark_and_in_training_is_an_error(workspace):
    write_shard(Path("data/benchmark"), "benchmark", read_clips(Path("data/clips/simulated/pairs")))
    with pytest.raises(UserError, match="pairs-seed0-town0 of pairs is in the benchmark and in train"):
        select.run(Context(workspace.params, "", workspace.root, "code"))


@pytest.mark.parametrize(
    "frames",
    [pytest.param(np.s_[::2], id="halved"), pytest.param(np.s_[::-1], id="backward", marks=pytest.mark.slow)],
)
def test_real_kitti_drive_with_only_the_cameras_height(samples, tmp_path, frames):
    subprocess.run(
        ["codrive", "ingest", "video", samples / "kitti", "--frames", "49", "--out", "clips"], cwd=tmp_path, check=True
    )
    (clip,) = read_clips(tmp_path / "clips")
    clip = replace(
        clip, calibration=replace(clip.calibration, world_from_camera=clip.calibration.world_from_camera[frames])
    )
    assert control_error(clip, np.ascontiguousarray(clip.frames()[:, :, frames]), "evaluate.camera_height=1.65") < 0.9


@pytest.mark.parametrize("cameras", [["front"], ["front", "left", "back", "right"]], ids=len)
def test_boxes_stand_on_the_road_and_the_front_is_found_under_any_rig(cameras):
    yaws = {"front": 0, "left": 90, "back": 180, "right": -90}
    rig = {name: {"field_of_view": 80, "yaw": yaws[name], "position": [1.5, 0, 2.2]} for name in cameras}
    clip = film(FOLLOWING, *NO_OTHER_CARS, f"simulate.rig.cameras={rig}", "clips={frames: 5, height: 96, width: 160}")
    scores = CaseScores()
    scorer().score_geometry(scores, clip, clip.frames())
    assert max(scores.observations["ade"]) < 0.3
    assert np.mean(scores.observations["hit"]) > 0.9
    for mark in scores.boxes:
        for expected in mark["vehicles"]:
            seen = clip.truth.boxes[mark["vehicle"], mark["view"], mark["time"], 1 - mark["vehicle"]]
            assert expected[3] == pytest.approx(seen[3], abs=1.5)  # the wheels
    floating = Targets.of(clip, params("evaluate.vehicle_box=cameras").evaluate).corners[:, :2]
    assert floating[..., 2].mean() == pytest.approx(2.2, abs=0.01)


def test_actors_are_hit_only_in_their_place_and_by_their_own_class(clips):
    def actor_hit(change):
        scores = CaseScores()
        for clip in (clips[FOLLOWING], clips[TURNING]):
            targets = change(clip, Targets.of(clip, params().evaluate))
            frames = clip.frames()
            score_instances(scores, frames, clip.calibration, targets, scorer().perceive(clip, frames), "bytetrack")
        return np.mean(scores.observations["actor_hit"])

    in_place = actor_hit(lambda clip, targets: targets)
    assert in_place > 0.8
    assert actor_hit(lambda clip, targets: replace(targets, are_vehicles=~targets.are_vehicles)) < in_place / 3
    assert actor_hit(lambda clip, targets: Targets.of(clip, params().evaluate, sideways=8)) < in_place / 2


@pytest.mark.parametrize("settings", ["evaluate.matcher=flow", "evaluate.camera_height=1.65"])
def test_a_vehicle_that_stands_still_is_seen_to_stand(clips, settings):
    standing, frames = showing(clips[ONCOMING], np.s_[:, :, [0] * 5])
    cameras = standing.calibration
    standing = replace(standing, calibration=replace(cameras, world_from_camera=cameras.world_from_camera[[0] * 5]))
    standing = replace(standing, meta=standing.meta.model_copy(update={"frames": 5}))
    standing = replace(standing, truth=replace(standing.truth, frames=np.arange(5)))
    noisy = np.random.default_rng(0).normal(frames, 2).clip(0, 255).astype(np.uint8)
    assert control_error(standing, noisy, settings) < 0.03
    assert pace(standing) == "a vehicle stands still"


def write_images(folder, frames):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"{number}.png"), frame[..., ::-1])


def test_folders_of_images_are_read_in_the_order_of_their_numbers(clips, tmp_path):
    clip = clips[ONCOMING]
    recorded = clip.frames()
    for camera, video in zip(clip.meta.cameras, np.concatenate(recorded), strict=True):
        write_images(tmp_path / clip.id / camera, video)
    method = Method("external", tmp_path)
    assert np.array_equal(method.frames(clip, recorded, pytest.fail), recorded)
    stamp = method.stamp(clip.id, clip.meta.cameras)
    (tmp_path / clip.id / "b_left/7.png").unlink()
    assert method.stamp(clip.id, clip.meta.cameras) != stamp
    with pytest.raises(UserError, match="b_left has 12 images, and the case has 13 frames"):
        method.frames(clip, recorded, pytest.fail)


def test_the_right_frames_under_a_wrong_rate_are_taken_as_they_are_with_a_warning(clips, tmp_path):
    clip = shortened(clips[ONCOMING], 5, 10)
    read = {}
    warnings = []
    for rate in (10, 8):
        for camera in clip.meta.cameras:
            write_video(tmp_path / str(rate) / clip.id / f"{camera}.mp4", numbered_frames(5, 60, 96), rate)
        read[rate] = Method("external", tmp_path / str(rate)).frames(clip, clip.frames(), warnings.append)
    assert np.abs(read[8].astype(int) - read[10]).max() < 9
    assert len(warnings) == 6
    assert "a_left.mp4 has the case's 5 frames at 8 Hz" in warnings[0]


@pytest.mark.slow
def test_real_drives_with_turns_are_followed_from_the_cameras_height(samples, tmp_path):
    errors = {}
    for drive in sorted((samples / "drives").iterdir()):
        subprocess.run(
            ["codrive", "ingest", "video", drive, "--frames", "49", "--out", drive.name], cwd=tmp_path, check=True
        )
        for number, clip in enumerate(read_clips(tmp_path / drive.name)):
            errors[drive.name, number] = control_error(clip, clip.frames(), "evaluate.camera_height=1.65")
    assert np.mean(list(errors.values())) <= 0.4, errors
    # This drive's first 14 poses have one constant speed, while its video shows the car speeding up by a quarter.
    assert errors.pop(("kitti_00", 0)) <= 1.2
    assert max(errors.values()) <= 0.9, errors
