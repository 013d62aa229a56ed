"""Users' held-out video, the model before fine-tuning, and other rigs, from the cases to the report."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.shards import read_clips, write_shard
from codrive.pipeline.evaluate.cases import held_out_cases

REAL = Path("data/clips/real")


def as_users_video(clip, name, source, views, split="test", posed=True):
    """One vehicle of a simulated clip, with nothing that only a simulator knows."""
    names = tuple(f"camera{index}" for index in range(len(views)))
    own = {"source": source, "scene": name, "split": split, "vehicles": ("a",), "views": names, "details": {}}
    cameras = clip.calibration
    calibration = Calibration(cameras.world_from_camera[:, :1, views], cameras.intrinsics[:1, views]) if posed else None
    return Clip.from_frames(name, clip.meta.model_copy(update=own), clip.frames()[:1, views], 10, calibration)


def ingested(clips):
    shutil.rmtree(REAL)
    REAL.mkdir()
    write_shard(REAL, "own", clips)


def test_held_out_cases_are_of_the_test_split_and_of_every_source(workspace):
    clip = as_users_video(next(read_clips(Path("data/benchmark"))), "any", "any", [1])

    def copies(source, split, count):
        meta = clip.meta.model_copy(update={"source": source, "split": split})
        return [replace(clip, id=f"{source}-{split}{number}", meta=meta) for number in range(count)]

    ingested(
        [*copies("many", "test", 9), *copies("many", "train", 3), *copies("few", "test", 1), *copies("few", "val", 1)]
    )
    workspace.set("cases.held_out=4")
    chosen = [case.id for case in held_out_cases(workspace.params.cases, 10)]
    assert chosen == ["few-test0", "many-test1", "many-test4", "many-test7"]


def test_own_video_is_scored_before_and_after_fine_tuning_with_or_without_poses(workspace):
    first, second = read_clips(Path("data/benchmark"))
    own = [
        as_users_video(first, "five-cameras", "mine", [0, 0, 1, 2, 2]),
        as_users_video(second, "dashcam", "mine", [1], posed=False),
    ]
    ingested(own)
    for emptied in ("data/benchmark", "data/clips/simulated/long"):  # to save time
        shutil.rmtree(emptied)
        Path(emptied).mkdir()
        write_shard(Path(emptied), "cases", [second] if "benchmark" in emptied else [])
    shutil.rmtree("data/held_out")
    Path("data/held_out").mkdir()
    write_shard(Path("data/held_out"), "cases", held_out_cases(workspace.params.cases, 10))
    workspace.set("model.start=outputs/model")
    for stage in ("generate", "evaluate", "report"):
        workspace.stage(stage)

    scores = workspace.json("reports/metrics.json")["held_out"]
    assert set(scores) == {"codrive", "before", "frozen", "recorded", "blurred", "undefined"}
    assert scores["before"] == scores["codrive"]  # it is the same model
    assert "no vehicle is ever expected" in scores["undefined"]["codrive"]["hit"]
    frozen = workspace.json("outputs/scores/held_out/summary.json")["tables"]["all"]["frozen"]
    assert [frozen[metric]["cases"] for metric in ("ade", "psnr", "fdd")] == [1, 2, 2]
    places = own[0].calibration.world_from_camera[:, 0, 2, :2, 3]
    assert frozen["ade"]["value"] == pytest.approx(np.linalg.norm(places - places[0], axis=1).mean(), abs=0.02)
    page = Path("reports/index.html").read_text()
    assert page.index("Your held-out video") < page.index("The benchmark")
    assert "What did fine-tuning change?" in page
