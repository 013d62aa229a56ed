"""Timing, checks, splits and scale: what is written once for all readers."""

import re
import subprocess

import cv2
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codrive.pipeline.clips.findings import read_findings
from codrive.pipeline.clips.footage import Video
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.ingest import sources
from codrive.pipeline.ingest.readers import video
from codrive.pipeline.ingest.timing import LONGEST_BRIDGE, STRETCH, unbroken_runs
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.train.selection import with_few_still
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_video
from tests.pipeline.ingest.test_ingest import frame_numbers

SIZE = ClipSize(frames=9, height=48, width=80, crf=10)
clocks = st.lists(st.sampled_from([0.0, 0.033, 0.05, 0.1, 0.104, 0.4, 9000.0]), min_size=1, max_size=60).map(np.cumsum)


@given(st.lists(clocks, min_size=1, max_size=3))
def test_no_frame_is_used_twice_and_no_run_spans_a_gap(cameras):
    runs = unbroken_runs(cameras)
    for run in runs:
        times = np.array([camera[picks] for camera, picks in zip(cameras, run.T, strict=True)])
        assert np.abs(times - times[0]).max() < 2 * STRETCH
        assert (np.diff(times) <= LONGEST_BRIDGE).all()
    assert not runs or (np.diff(np.concatenate(runs), axis=0) > 0).all()


@pytest.mark.parametrize("rate", [9.65, 10.3])
def test_a_source_near_10_hz_keeps_every_frame(rate):
    (run,) = unbroken_runs([np.arange(500) / rate])
    assert run[:, 0].tolist() == list(range(500))


def panning(count, seed=0):
    wall = cv2.resize(np.random.default_rng(seed).integers(30, 220, (6, 40, 3), np.uint8), (640, 96))
    return [wall[:, 3 * index :][:, :160] for index in range(count)]


def test_black_frozen_and_cut_video_is_counted_and_the_rest_kept(tmp_path, ingest):
    frames = panning(125)
    frames[30] = np.zeros_like(frames[0])
    frames[51:73] = [frames[51]] * 22
    frames[85:] = panning(40, seed=1)
    write_video(tmp_path / "in/a.mp4", frames)
    assert [clip.id[-3:] for clip in ingest(tmp_path / "in", "clips.frames=25")] == ["000", "100"]
    (findings,) = read_findings(tmp_path / "out")
    assert [rejection.reason for rejection in findings.rejected] == ["black", "frozen", "scene cut"]


def test_standing_still_is_kept_and_marked(tmp_path, ingest):
    noise = np.random.default_rng(0).integers(0, 8, (9, 96, 160, 3), np.uint8)
    write_video(tmp_path / "in/a.mp4", [*panning(9), *(panning(10)[-1] + noise)])
    assert [clip.meta.still for clip in ingest(tmp_path / "in")] == [False, True]


def test_standing_clips_are_capped_within_each_source():
    clips = pa.table(
        {
            "id": list(map(str, range(60))),
            "source": ["a"] * 40 + ["b"] * 20,
            "still": [False] * 18 + [True] * 23 + [False] * 19,
        }
    )
    kept = with_few_still(clips, 0.1).to_pylist()
    assert [sum(row["still"] for row in kept if row["source"] == source) for source in "ab"] == [2, 1]
    assert len(kept) == 40


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows + np.outer(np.arange(len(rows)) >= 15, [0, 0, 0, 0, 0, 3, 0, 0]), "off the line"),
        (lambda rows: rows[:, [0, 1, 2, 3, 4, 6, 5, 7]] * [1, 1, 1, 1, 1, 1, -1, 1], "direction of travel"),
        (lambda rows: rows[:, [0, 2, 3, 4, 1, 5, 6, 7]], "not upright"),
        (lambda rows: rows * [1, 2, 2, 2, 2, 1, 1, 1], "unit quaternion"),
        (lambda rows: rows * [1000, 1, 1, 1, 1, 1, 1, 1], "33.3333 apart, so they are not seconds"),
    ],
)
def test_wrong_poses_in_logs_are_named(tmp_path, ingest, change, message):
    datasets.write_logs(tmp_path / "in")
    path = tmp_path / "in/crossing/car1/center.csv"
    np.savetxt(path, change(np.loadtxt(path, delimiter=",", skiprows=1)), header="time qw qx qy qz x y z", comments="")
    with pytest.raises(UserError, match=message):
        ingest(tmp_path / "in", kind="logs")


@pytest.mark.parametrize(("stride", "shards"), [(2, 3), (9, 2), (14, 3)])
def test_a_long_video_in_parts_gives_the_clips_of_the_whole(tmp_path, ingest, monkeypatch, stride, shards):
    write_video(tmp_path / "in/a.mp4", numbered_frames(125), rate=20)
    whole = ingest(tmp_path / "in", f"sources.video.stride={stride}")
    monkeypatch.setattr(video, "PART", 1.3)
    parts = ingest(tmp_path / "in", f"sources.video.stride={stride}", out="parts")
    assert len(list(tmp_path.glob("parts/*.tar"))) == shards
    assert [clip.videos for clip in parts] == [clip.videos for clip in whole]


@pytest.mark.parametrize("suffix", ["mkv", "avi", "ts", "mov"])
def test_every_container_gives_the_same_frames(tmp_path, ingest, suffix):
    write_video(tmp_path / f"in/a.{suffix}", numbered_frames(56), rate=30)
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "in")] == [list(range(0, 27, 3)), list(range(27, 54, 3))]


def test_damage_in_a_video_costs_the_frames_up_to_the_next_key_frame(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, panning(100), key_every=20)
    clean = [frame.to_ndarray() for frame in Video(path).read(range(100))]
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    path.write_bytes(data)
    read = {
        index: frame for index, frame in enumerate(Video(path).read(range(100))) if not isinstance(frame, Exception)
    }
    assert 55 <= len(read) < 100
    assert all((frame.to_ndarray() == clean[index]).all() for index, frame in read.items())


def test_new_videos_alone_are_cut_and_move_no_other_between_splits(tmp_path, monkeypatch):
    def run(names, out):
        for name in names:
            write_video(tmp_path / f"in/{name}.mp4", numbered_frames(9))
        source = Source(root=tmp_path / "in", val_share=0.4)
        sources.ingest({"own": source}, SIZE, tmp_path / out, tmp_path / "store", "code", workers=1)
        return {scene.name: scene.split for scene in sources.find_scenes(source, SIZE)}

    before, cut, real = run(range(8), "first"), [], sources.cut_clips
    monkeypatch.setattr(sources, "cut_clips", lambda *job: cut.append(job[1].name) or real(*job))
    after = run(["new"], "second")
    assert cut == ["new.mp4"]
    assert set(before.values()) == {"train", "val"}
    assert before.items() < after.items()
    assert {path.stat().st_ino for path in tmp_path.glob("second/*.tar")} == {
        path.stat().st_ino for path in tmp_path.glob("store/*/*.tar")
    }


@pytest.mark.slow
def test_two_ray_workers_write_the_bytes_of_one_and_the_report_keeps_text_as_text(tmp_path):
    datasets.write_nuscenes(tmp_path / "in", ["scene-0061", "scene-0103"])
    scenes = tmp_path / "in/v1.0-trainval/scene.json"
    scenes.write_text(scenes.read_text().replace("[", '[{"token": "x", "name": "<b>lost"},', 1))
    for workers in "12":
        options = [
            "--frames",
            "9",
            "--set",
            f"runtime.workers={workers}",
            "--set",
            "sources.nuscenes.max_bad_share=0.5",
        ]
        subprocess.run(["codrive", "ingest", "nuscenes", "in", "--out", workers, *options], cwd=tmp_path, check=True)
    assert tree_hashes(tmp_path / "1") == tree_hashes(tmp_path / "2")
    page = (tmp_path / "1/report.html").read_text()
    assert "&lt;b&gt;lost: the tables list no image" in page
    assert len(re.findall("data:image/jpeg", page)) == 2
