import subprocess
from fractions import Fraction

import cv2
import numpy as np
import pytest

from codrive.pipeline.clips.findings import read_findings
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from tests.pipeline.ingest.recordings import numbered_frames, write_kitti, write_video

STREET = [(x, y, 20.0) for x in (-3, 0, 3) for y in (-2, 2)]


def frame_numbers(clip):
    tens, ones = ((clip.frames()[0, 0, :, [5, -5], 40, 0] - 20.0) / 18).round().astype(int)
    return (10 * tens + ones).tolist()


@pytest.mark.parametrize("rate", [10, 12, 25, Fraction(30000, 1001), 60])
def test_any_rate_becomes_10_hz(tmp_path, ingest, rate):
    write_video(tmp_path / "in/drive.MP4", numbered_frames(int(1.9 * rate)), rate)
    first, second = ingest(tmp_path / "in")
    times = np.array(frame_numbers(first) + frame_numbers(second)) / float(rate)
    assert np.abs(times - np.arange(18) / 10).max() <= 0.5 / rate + 1e-6


def test_clips_overlap_by_their_stride_and_never_span_a_gap(tmp_path, ingest):
    write_video(tmp_path / "in/drive.mkv", numbered_frames(22), times=[*range(12), *range(15, 25)])
    clips = ingest(tmp_path / "in", "sources.video.stride=3")
    assert [frame_numbers(clip) for clip in clips] == [list(range(start, start + 9)) for start in (0, 3, 12)]


@pytest.mark.parametrize(
    "form", ["rotated", "ten_bit", "full_range", "odd_size", "wide_pixels", "grey", "interlaced", "hdr"]
)
def test_video_in_other_forms_gives_the_clean_result(tmp_path, ingest, form):
    picture = cv2.resize(np.random.default_rng(0).integers(20, 235, (3, 5, 3), np.uint8), (160, 96))
    picture = picture[..., [1, 1, 1]] if form == "grey" else picture
    combed = np.where(np.arange(96)[:, None, None] % 2, np.roll(picture, 30, axis=1), picture)
    light = (203 / 10_000 * (picture / 255) ** 2.4) ** 0.1593  # white at 203 nits, then the PQ curve
    perceptual = (255 * ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438).round().astype(np.uint8)
    write_video(tmp_path / "clean/a.mp4", [picture] * 9)
    changed, options = {
        "rotated": (np.rot90(picture, -1), {"rotation": 90}),
        "grey": (picture, {"pix_fmt": "gray", "full_range": True}),
        "interlaced": (combed, {"pix_fmt": "yuv444p", "interlaced": True}),
        "hdr": (perceptual, {"pix_fmt": "yuv420p10le", "transfer": 16}),
        "ten_bit": (picture, {"pix_fmt": "yuv420p10le"}),
        "full_range": (picture, {"full_range": True}),
        "odd_size": (cv2.resize(picture, (165, 99)), {"pix_fmt": "yuv444p"}),
        "wide_pixels": (cv2.resize(picture, (80, 96)), {"aspect": Fraction(2)}),
    }[form]
    write_video(tmp_path / "other/a.mp4", [changed] * 9, **options)
    (clean,), (other,) = ingest(tmp_path / "clean", out="one"), ingest(tmp_path / "other", out="two")
    assert np.abs(clean.frames().astype(int) - other.frames()).mean() < 2.5


@pytest.mark.parametrize("images", ["image_0", "image_2"])
def test_a_landmark_projects_onto_its_pixel(tmp_path, ingest, images):
    write_kitti(tmp_path / "in", images=images, baseline=0.5)
    (clip,) = ingest(tmp_path / "in")
    intrinsics = clip.calibration.intrinsics[0, 0]
    assert intrinsics[:2, 2] == pytest.approx([40, 24], abs=0.5)
    for pose, frame in zip(clip.calibration.world_from_camera[:, 0, 0], clip.frames()[0, 0], strict=True):
        x, y, z = intrinsics @ (np.linalg.inv(pose) @ [20, -2, 1, 1])[:3]  # forward, left, up
        moments = cv2.moments(np.where(frame[..., 1] > 10, frame[..., 1], 0))
        assert (moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5) == pytest.approx(
            (x / z, y / z), abs=0.2
        )


def test_kittis_own_layout_keeps_its_poses(tmp_path, ingest):
    write_kitti(tmp_path / "in/sequences/00")
    (tmp_path / "in/poses").mkdir()
    (tmp_path / "in/sequences/00/poses.txt").rename(tmp_path / "in/poses/00.txt")
    assert ingest(tmp_path / "in")[0].calibration is not None


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# poses\n\n" + text.replace(" ", ", ") + "\n\n",
        lambda text: text.replace(" ", "\t").upper(),
    ],
)
def test_text_files_as_people_save_them(tmp_path, ingest, edit):
    write_kitti(tmp_path / "in")
    ingest(tmp_path / "in", out="clean")
    for path in (tmp_path / "in").glob("*.txt"):
        path.write_bytes(edit(path.read_text()).encode())
    ingest(tmp_path / "in", out="edited")
    assert tree_hashes(tmp_path / "edited") == tree_hashes(tmp_path / "clean")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda poses: poses[:-1], "9 frames but 8 poses"),
        (lambda poses: poses * [-1, 1, 1, 1], "not a rotation"),
        (lambda poses: poses * [1, 1, 1, 1000], "must be in metres"),
        (lambda poses: poses * np.nan, "line 1 .* finite"),
        (lambda poses: np.concatenate([poses[..., :3].mT, -poses[..., :3].mT @ poses[..., 3:]], -1), "inverted"),
    ],
)
def test_wrong_poses_are_named(tmp_path, ingest, change, message):
    write_kitti(tmp_path / "in", landmarks=STREET)
    path = tmp_path / "in/poses.txt"
    np.savetxt(path, change(np.loadtxt(path).reshape(-1, 3, 4)).reshape(-1, 12))
    with pytest.raises(UserError, match=message):
        ingest(tmp_path / "in")


def test_a_car_that_really_reverses_is_kept(tmp_path, ingest):
    write_kitti(tmp_path / "in", landmarks=STREET)
    for index, image in enumerate(sorted((tmp_path / "in/image_0").iterdir(), key=lambda path: -int(path.stem))):
        image.rename(image.with_stem(f"frame{index}"))
    np.savetxt(tmp_path / "in/poses.txt", np.loadtxt(tmp_path / "in/poses.txt")[::-1])
    assert len(ingest(tmp_path / "in")) == 1


def test_a_bad_file_costs_only_its_own_clips(tmp_path, ingest):
    for name in ("good.1.mp4", "good 1.mp4"):
        write_video(tmp_path / "in" / name, numbered_frames(9))
    write_video(tmp_path / "in/short.mp4", numbered_frames(4))
    (tmp_path / "in/broken.mp4").write_bytes(b"not a video")
    (tmp_path / "in/._good.mp4").write_bytes(b"a resource fork")
    before = tree_hashes(tmp_path / "in")
    assert len({clip.id for clip in ingest(tmp_path / "in")}) == 2
    reasons = {each.scene: each.rejected[0].cause for each in read_findings(tmp_path / "out") if each.rejected}
    assert set(reasons) == {"broken.mp4", "short.mp4"}
    assert "4 frames" in reasons["short.mp4"]
    assert tree_hashes(tmp_path / "in") == before


def test_the_command_leaves_a_folder_in_use_alone(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(9))
    result = subprocess.run(
        ["codrive", "ingest", "video", "a.mp4", "--out", "."], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr == "error: . is not empty. Choose a new folder.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_real_kitti_drive(samples, ingest):
    (clip,) = ingest(samples / "kitti", "clips.frames=49")
    poses = clip.calibration.world_from_camera[:, 0, 0]
    travelled = poses[-1, :3, 3] - poses[0, :3, 3]
    assert 55 < travelled[0] < 60
    assert abs(travelled[2]) < 2
    assert (poses[:, 2, 1] < -0.99).all()


def test_real_dash_camera(samples, ingest):
    clips = ingest(samples / "dashcam", "clips.frames=17")
    assert len(clips) == 5
    red, _, blue = clips[0].frames()[0, 0, 0, :10].mean(axis=(0, 1))
    assert blue > red + 30  # the sky
