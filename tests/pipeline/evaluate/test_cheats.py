"""No cheat gets more than a quarter of the way from the frozen frame to the recording.

`perception/` is a fitted small evaluator, which spares the quick test minutes. It is a copy of a `quick` workspace's
outputs/perception. The slow test fits its own.
"""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from codrive.models.codec import PatchCodec
from codrive.models.encoders import to_frames, to_pixels
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.suites import case_rows
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.benchmark import evaluate
from codrive.pipeline.evaluate.continuity import VideoTexture, credit
from codrive.pipeline.evaluate.methods import Method
from codrive.pipeline.evaluate.scores import values_of
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder
from tests.pipeline.evaluate import cheats
from tests.pipeline.workspaces import Workspace

PARAMS = validated(with_overrides(preset("quick"), ["runtime.workers=1"]), "quick")
QUICK_CHEATS = [
    cheats.grey_after_two_frames,
    cheats.backwards,
    cheats.another_case,
    cheats.pasted_rectangles,
    cheats.cut_to_another_case,
    cheats.zoom,
]


def filmed(count):
    """Six to a town, and no preset has such towns."""
    with closing(BuiltinSimulator()) as simulator:
        recorder = Recorder(simulator, PARAMS.clips, PARAMS.simulate.planning, PARAMS.simulate.rig)
        cases = (Case(f"cheats-{n}", "test", f"cheats-{n // 6}", "downtown", 2, n, seed=0) for n in range(count))
        return [recorder.record(case)[0] for case in cases]


@pytest.fixture(scope="module")
def few_cases():
    return filmed(4)


@torch.no_grad()
def through_the_codec(clips):
    videos = [to_pixels(clip.frames()).flatten(0, 1) for clip in clips]
    codec = PatchCodec.fit(lambda: videos, channels=64, patch=8, latent_scale=1)
    return [
        to_frames(codec.decode(codec.encode(video).latent_dist.mode()).sample.unflatten(0, (2, 3))) for video in videos
    ]


def scores_of(clips, tried):
    others = [*clips[1:], clips[0]]
    videos = {cheat.__name__: list(map(cheat, clips, others, strict=True)) for cheat in tried} | {
        "codec": through_the_codec(clips)
    }
    sets = {"cases": clips}
    for name, own in videos.items():
        sets[name] = [
            Clip.from_frames(clip.id, clip.meta, frames, 10, None) for clip, frames in zip(clips, own, strict=True)
        ]
    for name, own in sets.items():
        Path(name).mkdir()
        write_shard(Path(name), name, own)
    methods = [Method(name, Path(name).absolute()) for name in videos]
    return values_of(evaluate(Path("cases"), case_rows(Path("cases")), methods, PARAMS, Path("out"), Path("store"), ""))


def check(scores, metrics):
    frozen = scores.pop("frozen")
    recorded = scores.pop("recorded") | {"fdd": 0}
    # Where frozen misses too many sightings to have an LE, no cheat's may come near the recording's.
    frozen |= {metric: 10 * recorded[metric] for metric in metrics if metric.endswith("le") and frozen[metric] is None}
    ways = {
        (name, metric): (own[metric] - frozen[metric]) / (recorded[metric] - frozen[metric])
        for name, own in scores.items()
        for metric in metrics
        if own[metric] is not None
    }
    assert all((recorded[metric] > frozen[metric]) == metric.endswith("hit") for metric in metrics), (frozen, recorded)
    # A blurred but honest video is not taken for a cheat, and the frozen frame loses to it.
    assert min(ways["codec", metric] for metric in ("ade", "hit", "fdd")) > 0.6, ways
    assert not {key: way for key, way in ways.items() if key[0] != "codec" and way > 0.25}


def test_no_cheat_gets_a_quarter_of_the_way(few_cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("perception"), layout.PERCEPTION)
    check(scores_of(few_cases, QUICK_CHEATS), ["ade", "dtw", "cd", "re", "hit", "actor_hit", "fdd"])


@pytest.mark.slow
def test_no_cheat_gets_a_quarter_of_the_way_with_a_newly_fitted_evaluator(tmp_path, monkeypatch):
    workspace = Workspace.create(tmp_path / "quick", "quick")
    workspace.repro("perception")
    monkeypatch.chdir(workspace.root)
    metrics = ["ade", "dtw", "cd", "re", "hit", "le", "actor_hit", "actor_le", "fdd"]
    check(scores_of(filmed(18), cheats.CHEATS), metrics)


@pytest.mark.parametrize(
    ("times", "frames", "reason"),
    [
        (np.arange(17), 17, ""),
        (np.zeros(17, int), 17, ""),
        (np.minimum(np.arange(17) + 1, 16), 0, "like the recording's frame 1"),
    ],
    ids=["recorded", "frozen", "without its first frame"],
)
def test_the_first_frame_must_be_the_given_one(few_cases, times, frames, reason):
    # While a vehicle stands, its next frame is the given one.
    fastest = max(
        few_cases, key=lambda clip: np.linalg.norm(np.diff(clip.calibration.world_from_camera[:2, 0, 1], axis=0))
    )
    recorded = fastest.frames()[0, 1]
    found = credit(VideoTexture(recorded[times]), VideoTexture(recorded), looks_ahead=True)
    assert found.frames == frames
    assert reason in found.reason


@pytest.mark.parametrize(
    ("cheat", "reason"),
    [
        (cheats.grey_after_two_frames, "frame 2 has almost no detail"),
        (cheats.cut_to_another_case, "frame 1 does not go on"),
        (cheats.dissolve_to_another_case, "has dissolved"),
    ],
)
def test_credit_ends_with_the_scene(few_cases, cheat, reason):
    video = cheat(*few_cases[:2])[0, 1]
    assert reason in credit(VideoTexture(video), VideoTexture(few_cases[0].frames()[0, 1]), looks_ahead=True).reason
