import ctypes
import json

import cv2
import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from codrive.pipeline.clips.format import VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.shards import read_clips, write_shard
from codrive.pipeline.clips.video import decode_video, encode_video
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes


def make_clip(name="clip", vehicles=2, views=3, posed=True, description=None):
    random = np.random.default_rng(0)
    meta = Meta(
        source="test",
        scene="scene",
        frames=5,
        height=16,
        width=16,
        vehicles=vehicle_names(vehicles),
        views=VIEWS[:views],
        description=description,
    )
    frames = np.broadcast_to(
        20 * np.arange(vehicles * views, dtype=np.uint8).reshape(vehicles, views, 1, 1, 1, 1),
        (vehicles, views, 5, 16, 16, 3),
    )
    calibration = Calibration(
        random.normal(size=(5, vehicles, views, 4, 4)) * 1e6, random.random((vehicles, views, 3, 3))
    )
    return Clip.from_frames(name, meta, frames, 10, calibration if posed else None)


@given(st.integers(1, 3), st.integers(1, 3), st.booleans(), st.text(), st.integers(1, 150))
def test_clips_come_back_as_written(tmp_path_factory, vehicles, views, posed, description, name_length):
    folder = tmp_path_factory.mktemp("clips")
    clips = [make_clip(letter * name_length, vehicles, views, posed, description) for letter in "xy"]
    write_shard(folder, "shard", clips)
    read = list(read_clips(folder))
    assert [clip.to_sample() for clip in read] == [clip.to_sample() for clip in clips]
    assert read[1].frames().mean(axis=(2, 3, 4, 5)).ravel() == pytest.approx(20 * np.arange(vehicles * views), abs=1)


def test_webdataset_reads_the_shards_and_their_bytes_repeat(tmp_path):
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        write_shard(folder, "shard", [make_clip("x"), make_clip("y")])
    assert tree_hashes(tmp_path / "one") == tree_hashes(tmp_path / "two")
    samples = list(webdataset.WebDataset(str(tmp_path / "one/shard.tar"), shardshuffle=False))
    assert [sample["__key__"] for sample in samples] == ["x", "y"]
    videos = {f"{vehicle}_{view}.mp4" for vehicle in "ab" for view in ("left", "center", "right")}
    assert {name for name in samples[0] if not name.startswith("__")} == videos | {"cameras.npz", "meta.json"}


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_colours_survive_the_video_codec(colour):
    frames = np.full((2, 16, 16, 3), colour, np.uint8)
    assert np.abs(decode_video(encode_video(frames, crf=4)).astype(int) - frames).max() <= 2


def test_a_newer_format_is_refused():
    sample = make_clip().to_sample()
    sample["meta.json"] = json.dumps(json.loads(sample["meta.json"]) | {"format_version": 99})
    with pytest.raises(UserError, match="format 99"):
        Clip.from_sample(sample)


def test_a_truncated_shard_is_named(tmp_path):
    write_shard(tmp_path, "shard", [make_clip()])
    (tmp_path / "shard.tar").write_bytes((tmp_path / "shard.tar").read_bytes()[:4000])
    with pytest.raises(UserError, match="cut short"):
        list(read_clips(tmp_path))


def test_a_videos_bytes_do_not_depend_on_what_was_in_memory():
    wall = cv2.resize(np.random.default_rng(0).integers(256, size=(8, 30, 3), dtype=np.uint8), (120, 48))
    libc, perturb, videos = ctypes.CDLL("libc.so.6"), -6, set()
    for filling in (1, 85, 170, 255, 0):
        libc.mallopt(perturb, filling)
        videos.add(encode_video([wall[:, 2 * time :][:, :80] for time in range(9)], crf=10))
    assert len(videos) == 1
