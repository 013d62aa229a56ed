"""What is not read is named, and what was made before can be a source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from codrive.pipeline.clips.shards import read_clips, rows_by_shard, stream_clips
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.ingest.download import download_opendv
from codrive.pipeline.report.data import write_data_report
from codrive.pipeline.runner.stores import SharedStore
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_video
from tests.pipeline.ingest.test_ingest import frame_numbers
from tests.pipeline.ingest.test_readers import OPENDV, misses


@pytest.fixture
def folder(tmp_path):
    write_video(tmp_path / "in/a.mp4", numbered_frames(9))
    return tmp_path / "in"


def test_a_link_to_a_disk_that_is_not_mounted_stops_the_stage(folder, ingest):
    (folder / "2026").symlink_to("../disk")
    with pytest.raises(UserError, match=r"2026 is a link to \.\./disk, which is not there"):
        ingest(folder)


def test_empty_folders_and_unknown_files_are_named(folder, ingest, capsys):
    (folder / "mnt").mkdir()
    shutil.copy(folder / "a.mp4", folder / "b.insv")
    assert len(ingest(folder)) == 1
    said = capsys.readouterr().err
    assert "passed over: b.insv" in said
    assert f"empty, such as {folder / 'mnt'}" in said


def as_a_user(expression, folder):
    """Its value or its error, in a process that permissions bind."""
    prefix = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    code = f"from codrive.pipeline.core.files import *; folder = Path({str(folder)!r}); print({expression})"
    result = subprocess.run([*prefix, sys.executable, "-c", code], capture_output=True, text=True)
    return (result.stdout + result.stderr).strip()


def test_an_unreadable_folder_is_refused_and_a_file_that_is_made_readable_counts_as_changed(folder):
    stamp = "file_stamps(visible_files(folder), folder)"
    (folder / "a.mp4").chmod(0)
    unreadable = as_a_user(stamp, folder)
    (folder / "a.mp4").chmod(0o644)
    assert unreadable != as_a_user(stamp, folder) == file_stamps(visible_files(folder), folder)

    (folder / "2026").mkdir(0)
    assert "2026 cannot be read: Permission denied" in as_a_user(stamp, folder)
    (folder / "2026").rmdir()


def test_a_name_that_is_not_utf8_gives_its_clips(folder, ingest):
    (folder / "a.mp4").rename(folder / os.fsdecode(b"M\xfcnchen.mp4"))
    (clip,) = ingest(folder)
    assert clip.meta.scene == r"M\xfcnchen.mp4"


@pytest.mark.parametrize(
    ("place", "split"),
    [
        ("individual_files_validation_{}", "val"),
        ("waymo_v_1_4_3_individual_files_testing_{}", "test"),
        ("Val/{}", "val"),
        ("training_0003/{}", "train"),
    ],
)
def test_waymos_split_is_found_wherever_the_path_says_it(tmp_path, ingest, place, split):
    datasets.write_waymo_v1(tmp_path / "written")
    (segment,) = tmp_path.glob("written/*/*.tfrecord")
    datasets.save(tmp_path / "in" / place.format(segment.name), segment.read_bytes())
    (clip,) = ingest(tmp_path / "in", kind="waymo")
    assert (clip.meta.scene, clip.meta.split) == ("123_10_000_30_000", split)


@pytest.mark.parametrize(
    ("header", "columns", "scale"),
    [
        ("# time,x,y,z,qx,qy,qz,qw", [0, 5, 6, 7, 2, 3, 4, 1], 1),
        ("# timestamp tx ty tz qx qy qz qw", [0, 5, 6, 7, 2, 3, 4, 1], 1),
        ("#timestamp [ms], x [m], y [m], z [m], q_x [], q_y [], q_z [], q_w []", [0, 5, 6, 7, 2, 3, 4, 1], 1000),
    ],
)
def test_a_header_counts_in_a_comment_too(tmp_path, ingest, header, columns, scale):
    datasets.write_logs(tmp_path / "in")
    (clean,) = ingest(tmp_path / "in", kind="logs", out="clean")
    path = tmp_path / "in/crossing/car1/center.csv"
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    rows[:, 0] *= scale
    np.savetxt(path, rows[:, columns], header=header, comments="")
    (clip,) = ingest(tmp_path / "in", kind="logs")
    assert np.allclose(clip.calibration.world_from_camera, clean.calibration.world_from_camera)

    np.savetxt(path, rows[:, columns], header="time x y z i j k w")
    with pytest.raises(UserError, match="looks like a header"):
        ingest(tmp_path / "in", kind="logs", out="unknown")


def test_opencvs_rational_distortion(tmp_path, ingest):
    drives = datasets.write_logs(tmp_path / "in", distortion=(0.5, 0.05, 0, 0, 0, 0.85, 0.15, 0))
    (clip,) = ingest(tmp_path / "in", "clips={height: 128, width: 208}", kind="logs")
    assert max(misses(clip, drives)) < 0.3


def test_covlas_angles_must_be_radians(tmp_path, ingest):
    datasets.write_covla(tmp_path / "in")
    (states,) = tmp_path.glob("in/states/*")
    states.write_text(states.read_text().replace('"orientations_ecef": [', '"orientations_ecef": [90, 0, 0], "x": ['))
    with pytest.raises(UserError, match="not in radians"):
        ingest(tmp_path / "in", kind="covla")


@pytest.mark.parametrize(
    ("answer", "message", "calls"),
    [
        ("Video unavailable. This content is not available, try again later", "is limiting", 1),
        ("HTTP Error 429: Too Many Requests", "is limiting", 1),
        ("fragment 7 not found, unable to continue", r"3 video\(s\) could not be fetched whole", 3),
    ],
)
def test_a_failed_download_is_not_taken_for_a_video_that_is_gone(tmp_path, monkeypatch, answer, message, calls):
    datasets.save(tmp_path / "in/OpenDV-YouTube.csv", OPENDV.encode())
    script = f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"; echo "ERROR: {answer}" >&2; exit 1\n'
    datasets.save(tmp_path / "bin/yt-dlp", script.encode())
    (tmp_path / "bin/yt-dlp").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with pytest.raises(UserError, match=message):
        download_opendv(tmp_path / "in", mini=False)
    asked = (tmp_path / "calls").read_text().splitlines()
    assert len(asked) == calls
    assert "[height>=720]" in asked[0]
    assert "--abort-on-unavailable-fragments" in asked[0]


def test_clips_of_version_1_are_a_source(tmp_path, ingest):
    shutil.unpack_archive(Path(__file__).parents[2] / "stored/v1.tar.xz", tmp_path / "v1", filter="data")
    (old,) = read_clips(tmp_path / "v1/clips")
    size = f"clips={{frames: {old.meta.frames}, height: {old.meta.height}, width: {old.meta.width}}}"
    (clip,) = ingest(tmp_path / "v1/clips", size, kind="clips")
    assert (clip.videos, clip.meta.description, clip.meta.source) == (old.videos, old.meta.description, "clips")
    assert clip.meta.split == ("test" if old.meta.source == "benchmark" else "train")
    assert np.array_equal(clip.truth.depth, old.truth.depth)
    assert clip.meta.details["camera_height"] == 1.65
    write_data_report(tmp_path / "out", tmp_path / "report.html")
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_clips_of_another_size_are_cut_to_fit(tmp_path, ingest):
    drives = datasets.write_pandaset(tmp_path / "in", frames=13)
    ingest(tmp_path / "in", "clips={frames: 13, height: 200, width: 320}", kind="pandaset", out="large")
    clips = ingest(tmp_path / "large", "clips={frames: 5, height: 128, width: 192}", kind="clips")
    assert [clip.frames().shape[2:5] for clip in clips] == [(5, 128, 192)] * 2
    assert max(miss for clip in clips for miss in misses(clip, drives)) < 0.3


def test_a_collection_is_a_source_without_its_unfinished_entries(tmp_path, folder, ingest):
    ingest(folder, out="set")
    store = SharedStore(str(tmp_path / "collection"))
    for entry in ("whole", "stopped"):
        with store.publishing(entry) as scratch:
            shutil.copytree(tmp_path / "set", scratch, dirs_exist_ok=True)
    (tmp_path / "collection/stopped.done").unlink()
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "collection", kind="clips")] == [list(range(9))]


def test_a_shard_streams_as_it_is_read_by_range_and_damage_is_noticed(tmp_path, ingest):
    write_video(tmp_path / "in/a.mp4", numbered_frames(27))
    clips = ingest(tmp_path / "in")
    ((shard, rows),) = rows_by_shard(tmp_path / "out").items()
    assert [clip.to_sample() for clip in stream_clips(tmp_path / "out", rows)] == [clip.to_sample() for clip in clips]
    data = bytearray((tmp_path / "out" / shard).read_bytes())
    data[rows[1]["offset"] + 2000] ^= 1
    (tmp_path / "out" / shard).write_bytes(data)
    with pytest.raises(UserError, match=f"damaged or cut short, at {rows[1]['id']}"):
        list(stream_clips(tmp_path / "out", rows))
