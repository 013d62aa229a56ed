"""When each frame was taken, and in which order, from files as people have them."""

import av
import cv2
import numpy as np
import pytest

from codrive.pipeline.clips.findings import read_findings
from codrive.pipeline.clips.footage import Video
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.tables import read_table
from codrive.pipeline.ingest.timing import STRETCH, unbroken_runs, windows
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_video
from tests.pipeline.ingest.test_cutting import panning
from tests.pipeline.ingest.test_ingest import frame_numbers
from tests.pipeline.ingest.test_readers import misses

EVERY_SECOND = list(range(0, 18, 2))


def write_images(folder, names):
    folder.mkdir()
    frames = numbered_frames(max(names) + 1)
    for number, name in names.items():
        cv2.imwrite(str(folder / f"{name}.png"), frames[number])


@pytest.mark.parametrize(
    "name",
    [
        lambda n: round(1_700_000_000 + n / 20, 2),
        lambda n: f"t_{n / 20:g}s",
        lambda n: 1_700_000_000_000 + 50 * n + n % 3,
        lambda n: f"cam0_{1_700_000_000 * 10**9 + 50_000_000 * n}",
    ],
)
def test_names_that_are_times_give_the_order_and_the_rate(tmp_path, ingest, name):
    write_images(tmp_path / "in", {n: name(n) for n in range(18)})
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "in")] == [EVERY_SECOND]


@pytest.mark.parametrize("step", [1, 3])
def test_a_missing_number_is_a_gap(tmp_path, ingest, capsys, step):
    write_images(tmp_path / "in", {n: f"{1000 + step * n:06d}" for n in [*range(5), *range(6, 15)]})
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "in")] == [list(range(6, 15))]
    assert "missing at 1 place" in capsys.readouterr().err


@pytest.mark.parametrize("name", [lambda n: f"{'left' if n % 2 else 'right'}_{n}", lambda n: f"1.{n + 1}"])
def test_images_without_a_clear_order_are_refused(tmp_path, ingest, name):
    write_images(tmp_path / "in", {n: name(n) for n in range(18)})
    with pytest.raises(UserError, match=r"the order of .* is not clear"):
        ingest(tmp_path / "in")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", lambda n: f"{n / 20:.6e}"),
        ("", lambda n: f"2011-09-26 13:{2 + (n > 9):02d}:{(59.5 + n / 20) % 60:012.9f}"),
        ("", lambda n: f"12:{int(n > 9):02d}:{(59.5 + n / 20) % 60:06.3f}"),
        ("#timestamp [ns]\n", lambda n: str(1_403_636_579 * 10**9 + n * 50_000_000)),
        ("time_ms\n", lambda n: str(50 * n)),
        ("# the time of each frame\n", lambda n: str(n / 20)),
    ],
)
def test_times_in_a_text_file_overrule_the_videos_own(tmp_path, ingest, header, line):
    write_video(tmp_path / "in/a.mp4", numbered_frames(18), rate=25)
    (tmp_path / "in/times.txt").write_text(header + "\n".join(map(line, range(18))))
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "in")] == [EVERY_SECOND]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 0.1, 0.2, 0, 0.1], "goes back at line 4"),
        ([0, 100, 200], "100 apart"),
        ([7, 7, 7, 7, 8], "0 apart"),
        (["00:00:01:12"], "line 1"),
        (["0,1"], "decimal points"),
    ],
)
def test_times_that_are_not_seconds_are_refused(tmp_path, times, message):
    (path := tmp_path / "times.txt").write_text("\n".join(map(str, times)))
    with pytest.raises(BadRecording, match=message):
        read_table(path, ["time"]).times()


def write_stream(path, frames, rate, codec, container, **options):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, options={"crf": "2", **options})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        file.mux(stream.encode())


def test_a_raw_stream_has_its_own_rate_or_needs_one(tmp_path, ingest):
    write_stream(tmp_path / "timed/a.h264", numbered_frames(18), 20, "libx264", "h264")
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "timed", out="a")] == [EVERY_SECOND]

    bare = {"x265-params": "vui-timing-info=0:log-level=none:pools=1"}
    write_stream(tmp_path / "bare/a.hevc", numbered_frames(18), 20, "libx265", "hevc", **bare)
    with pytest.raises(UserError, match="states no rate"):
        ingest(tmp_path / "bare", out="b")
    clips = ingest(tmp_path / "bare", "sources.video.image_rate=20", out="c")
    assert [frame_numbers(clip) for clip in clips] == [EVERY_SECOND]


def test_a_clock_that_restarts_is_a_gap(tmp_path, ingest):
    frames = numbered_frames(48)
    for name, part in (("first", frames[:24]), ("second", frames[24:])):
        write_stream(tmp_path / f"{name}.ts", part, 20, "libx264", "mpegts")
    datasets.save(tmp_path / "in/a.ts", (tmp_path / "first.ts").read_bytes() + (tmp_path / "second.ts").read_bytes())
    assert [frame_numbers(clip) for clip in ingest(tmp_path / "in")] == [EVERY_SECOND, list(range(24, 42, 2))]


@pytest.mark.parametrize("b_frames", ["0", "3"])
def test_lost_packets_cost_the_frames_up_to_the_next_key_frame(tmp_path, b_frames):
    write_stream(path := tmp_path / "a.ts", panning(100), 10, "libx264", "mpegts", g="20", bf=b_frames)
    whole = Video(path)
    clean = dict(zip(whole.times, (frame.to_ndarray() for frame in whole.read(range(100))), strict=True))
    data = path.read_bytes()
    at = len(data) // 188 // 3 * 188
    path.write_bytes(data[:at] + data[at + 3 * 188 :])
    video = Video(path)
    pictures = zip(video.times, video.read(range(len(video))), strict=True)
    read = {time: frame for time, frame in pictures if not isinstance(frame, Exception)}
    assert 75 <= len(read) < 100
    assert all((frame.to_ndarray() == clean[time]).all() for time, frame in read.items())


def nuscenes_clock(random, lost, frames=234):
    """12 Hz on a grid of 50 ms."""
    times = np.cumsum(np.resize([0.05, 0.1, 0.1], frames))
    return times[random.random(frames) >= lost]


@pytest.mark.parametrize("cameras", [3, 6])
def test_most_of_nuscenes_clips_survive_its_dropped_frames(cameras):
    random = np.random.default_rng(0)

    def clips(lost):
        clocks = [nuscenes_clock(random, lost) + 0.008 * view for view in range(cameras)]
        found = [picks for run in unbroken_runs(clocks, cameras // 2) for picks in windows(run, 81, 81, 12)]
        for picks in found:
            times = np.column_stack([clock[own] for clock, own in zip(clocks, picks.T, strict=True)])
            assert (np.diff(times, axis=0) > 0).all()
            assert np.ptp(times - np.arange(81)[:, None] / 10) <= 2 * STRETCH
        return len(found)

    assert clips(0) == 10
    assert np.mean([clips(0.03) for _ in range(40)]) >= 8


def test_frames_around_a_dropped_one_keep_their_own_poses(tmp_path, ingest):
    drive = datasets.Drive()
    tables = datasets.Tables(tmp_path / "in", "train_data")
    sample = tables.add("sample", scene_token=tables.add("scene", name="host-a101"))
    times = np.cumsum([0.05, 0.1, 0.1] * 4)
    tables.add_camera(sample, "CAM_FRONT_LEFT", drive, "left", np.delete(times, 4))
    tables.add_camera(sample, "CAM_FRONT", drive, "center", np.delete(times, 7))
    tables.add_camera(sample, "CAM_FRONT_RIGHT", drive, "right", times)
    for row in tables.rows["sample_data"] + tables.rows["ego_pose"]:
        row["timestamp"] += 0.25  # as in Lyft's tables
    tables.write()
    (clip,) = ingest(tmp_path / "in", "clips={height: 128, width: 208}", kind="nuscenes")
    assert max(misses(clip, [drive])) < 0.3


def test_poses_that_lag_their_images_are_moved_to_them(tmp_path, ingest):
    drive = datasets.Drive()
    tables = datasets.Tables(tmp_path / "in", "v1.0")
    sample = tables.add("sample", scene_token=tables.add("scene", name="a"))
    for view, lag in (("left", 0.014), ("center", 0.028), ("right", -0.02)):
        tables.add_camera(sample, f"CAM_FRONT_{view.upper()}", drive, view, np.arange(9) / 10, pose_lag=lag)
    tables.write()
    (clip,) = ingest(tmp_path / "in", kind="openmars")
    expected = [[drive.camera(view, time) for view in clip.meta.views] for time in np.arange(9) / 10]
    assert clip.calibration.world_from_camera[:, 0] == pytest.approx(np.array(expected), abs=0.005)


@pytest.mark.parametrize("part", [600, 2])
def test_a_recordings_end_is_held_out_after_a_gap(tmp_path, ingest, monkeypatch, part):
    monkeypatch.setattr("codrive.pipeline.ingest.readers.video.PART", part)
    write_video(tmp_path / "in/a.mp4", numbered_frames(100))
    clips = ingest(tmp_path / "in", "sources.video={held_out_end: 0.25, held_out_gap: 2}")
    shown = {"train": [], "test": []}
    for clip in clips:
        shown[clip.meta.split] += frame_numbers(clip)
    assert shown["train"] == list(range(54))
    assert shown["test"][0] == 75
    assert len(shown["test"]) == len(set(shown["test"])) == 18
    assert len({(clip.meta.scene, clip.meta.split) for clip in clips}) == len({clip.meta.scene for clip in clips}) == 2
    assert not any(scene.rejected for scene in read_findings(tmp_path / "out"))
