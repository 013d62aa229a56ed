import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.devkit import run_with_devkit
from codrive.pipeline.clips.findings import read_findings
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.ingest.readers import nuscenes_tables
from codrive.pipeline.ingest.readers.nuscenes import VALIDATION
from codrive.pipeline.ingest.readers.opendv import read_list
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_video
from tests.pipeline.ingest.test_ingest import frame_numbers

FORMATS = {
    "nuscenes": (datasets.write_nuscenes, 3, "val"),
    "waymo v1": (datasets.write_waymo_v1, 3, "val"),
    "waymo v1 packed": (partial(datasets.write_waymo_v1, packed=True), 3, "val"),
    "waymo v2": (datasets.write_waymo_v2, 3, "train"),
    "waymo v2 named": (partial(datasets.write_waymo_v2, named=True), 3, "train"),
    "pandaset": (datasets.write_pandaset, 3, "train"),
    "covla mini": (datasets.write_covla, 1, "train"),
    "covla full": (partial(datasets.write_covla, full=True), 1, "train"),
    "openmars agents": (datasets.write_openmars, 3, "train"),
    "openmars traversals": (partial(datasets.write_openmars, vehicles=()), 3, "train"),
    "logs": (datasets.write_logs, 3, "train"),
}
ONE_FRAME = "clips={frames: 1, height: 384, width: 640}"


def misses(clip, drives):
    """How far, in pixels, each dot is from where the clip's cameras put it."""
    frames, cameras, (rows, columns) = clip.frames(), clip.calibration, np.mgrid[-6:7, -6:7]
    for vehicle, view, time in np.ndindex(frames.shape[:3]):
        dots = np.c_[drives[vehicle].dots(clip.meta.views[view]), np.ones(4)]
        seen = (
            cameras.intrinsics[vehicle, view]
            @ (np.linalg.inv(cameras.world_from_camera[time, vehicle, view]) @ dots.T)[:3]
        )
        for x, y in (seen[:2] / seen[2]).T:
            if 6 <= x < clip.meta.width - 7 and 6 <= y < clip.meta.height - 7:
                patch = frames[vehicle, view, time, int(y) + rows, int(x) + columns, 1].astype(float)
                assert patch.max() > 100
                yield np.hypot(
                    np.average(columns, weights=patch) + 0.5 - x % 1, np.average(rows, weights=patch) + 0.5 - y % 1
                )


@pytest.mark.parametrize("name", FORMATS)
def test_known_points_land_on_their_pixels(tmp_path, ingest, name):
    write, views, split = FORMATS[name]
    drives = write(tmp_path / "in")
    before = tree_hashes(tmp_path / "in")
    (clip,) = ingest(tmp_path / "in", "clips={height: 128, width: 208}", kind=name.split()[0])
    assert (len(clip.meta.vehicles), len(clip.meta.views), clip.meta.split) == (len(drives), views, split)
    found = list(misses(clip, drives))
    assert len(found) > 25 * views * len(drives)
    assert max(found) < 0.3
    times = np.array(list(clip.meta.details["source_times"].values()))
    assert np.ptp(times, axis=0).max() < 0.07
    assert np.abs(times - times[:, :1] - np.arange(9) / 10).max() < 0.06
    assert clip.calibration.intrinsics[..., :2, 2].reshape(-1, 2) == pytest.approx(
        np.tile([104, 64], (len(times), 1)), abs=0.6
    )
    assert tree_hashes(tmp_path / "in") == before


@pytest.mark.parametrize("kind", ["nuscenes", "waymo", "pandaset", "opendv", "covla", "openmars", "logs"])
def test_a_wrong_folder_is_named(tmp_path, ingest, kind):
    write_video(tmp_path / "in/a.mp4", numbered_frames(9))
    with pytest.raises(UserError, match=rf"{tmp_path}/in (is not|holds no|has no)"):
        ingest(tmp_path / "in", kind=kind)


def test_a_dataset_is_not_mistaken_for_plain_video(tmp_path, ingest):
    datasets.write_pandaset(tmp_path / "in", frames=1)
    with pytest.raises(UserError, match="not video but pandaset"):
        ingest(tmp_path / "in")


def test_nuscenes_without_sweeps(tmp_path, ingest):
    datasets.write_nuscenes(tmp_path / "in")
    shutil.rmtree(tmp_path / "in/sweeps")
    with pytest.raises(UserError, match="key-frames-only"):
        ingest(tmp_path / "in", kind="nuscenes")


def test_nuscenes_splits_and_tables_read_in_pieces(tmp_path, ingest, monkeypatch):
    assert len(VALIDATION) == 150
    datasets.write_nuscenes(tmp_path / "in", ["scene-0061", "scene-0103"])
    whole = ingest(tmp_path / "in", kind="nuscenes")
    assert [clip.meta.split for clip in whole] == ["train", "val"]
    monkeypatch.setattr(nuscenes_tables, "CHUNK", 700)
    (clip,) = ingest(tmp_path / "in", "sources.nuscenes.splits=[val]", kind="nuscenes", out="val")
    assert clip.to_sample() == whole[1].to_sample()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "damaged"),
        (lambda data: b"<html>Access denied</html>", "not a TFRecord"),
        (lambda data: datasets.tfrecord(b"\xff" * 20), "not frames of Waymo"),
    ],
)
def test_a_damaged_waymo_file_is_explained(tmp_path, ingest, damage, message):
    datasets.write_waymo_v1(tmp_path / "in")
    (path,) = tmp_path.glob("in/*/*.tfrecord")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        ingest(tmp_path / "in", kind="waymo")


def test_a_waymo_file_without_images(tmp_path, ingest):
    datasets.write_waymo_v1(tmp_path / "in", images=False)
    with pytest.raises(UserError, match="no camera images"):
        ingest(tmp_path / "in", kind="waymo")


def test_a_lost_image_costs_its_own_clip_and_too_many_stop_the_stage(tmp_path, ingest):
    datasets.write_pandaset(tmp_path / "in", frames=15)
    folder, short = tmp_path / "in/001/camera", ["clips.frames=5"]
    (folder / "front_left_camera/01.jpg").unlink()
    (folder / "front_camera/12.jpg").write_bytes((folder / "front_camera/12.jpg").read_bytes()[:1500])
    with pytest.raises(UserError, match=r"(?s)67% of .* 01.jpg is missing.* 12.jpg is damaged"):
        ingest(tmp_path / "in", *short, kind="pandaset")
    (clip,) = ingest(tmp_path / "in", *short, "sources.pandaset.max_bad_share=0.7", kind="pandaset")
    assert clip.id.endswith("000005")


def test_a_sequence_shorter_than_the_clips_gives_a_shorter_clip(tmp_path, ingest):
    datasets.write_pandaset(tmp_path / "in", frames=8)
    (clip,) = ingest(tmp_path / "in", "sources.pandaset.min_frames=5", kind="pandaset")
    assert clip.frames().shape[2] == len(clip.calibration.world_from_camera) == 5


OPENDV = """ID,VideoID,Title,YouTuber,Link,Duration,Train / Val,Mini / Full Set,\
Discarded Length at the Begininning (second),Discarded Length at the Ending (second)
1,#NAME?,"Cairo, Egypt",J Utah,https://www.youtube.com/watch?v=--I-TdCe2_g,0:05,Train,Mini,1,2
2,abcdefghijk,Lima,../A&B: C?,https://www.youtube.com/watch?v=abcdefghijk,0:05,Val,Full,2,1
3,gone_______,Oslo,J Utah,https://www.youtube.com/watch?v=gone_______,0:05,Train,Full,1,1
"""


def test_opendv_drops_its_discards_reads_av1_and_webm_and_counts_absent_videos(tmp_path, ingest):
    datasets.save(tmp_path / "in/meta/OpenDV-YouTube.csv", OPENDV.encode())
    # Run as root, SVT-AV1 gives its caller's thread real-time priority, which all later tests would inherit.
    with ThreadPoolExecutor() as thread:
        av1 = tmp_path / "in/videos/J_Utah/--I-TdCe2_g.mp4"
        thread.submit(write_video, av1, numbered_frames(100), 20, codec="libsvtav1").result()
    write_video(tmp_path / "in/videos/other/abcdefghijk.webm", numbered_frames(100), 20, codec="libvpx-vp9")
    clips = ingest(tmp_path / "in", kind="opendv")
    assert [(clip.meta.split, frame_numbers(clip)) for clip in clips] == [
        (split, list(range(start, start + 18, 2)))
        for split, start in (("train", 20), ("train", 38), ("val", 40), ("val", 58))
    ]
    assert [each.rejected[0].reason for each in read_findings(tmp_path / "out") if each.rejected] == ["not downloaded"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "OpenDV, my copy\n\n" + text.replace(",", ";") + ";;;\n",
        lambda text: text.replace("Train", "TRAIN ").replace("Link", "link").replace(",1,2", ",1.0,2.0"),
    ],
)
def test_the_opendv_list_as_spreadsheets_save_it(tmp_path, edit):
    datasets.save(tmp_path / "clean/OpenDV-YouTube.csv", OPENDV.encode())
    datasets.save(tmp_path / "edited/OpenDV-YouTube.csv", edit(OPENDV).encode())
    assert read_list(tmp_path / "edited", mini=False) == read_list(tmp_path / "clean", mini=False)


def test_downloading_resumes_and_stays_in_its_folder(tmp_path):
    datasets.save(tmp_path / "in/OpenDV-YouTube.csv", OPENDV.encode())
    script = 'for last; do :; done; echo "$last" >> "$CALLS"; '
    script += 'case $last in *gone*) echo Private video >&2; exit 1;; esac; touch -- "${last#*=}.webm"'
    datasets.save(tmp_path / "bin/yt-dlp", f"#!/bin/sh\n{script}\n".encode())
    (tmp_path / "bin/yt-dlp").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "CALLS": str(tmp_path / "calls")}
    for _ in range(2):
        subprocess.run(["codrive", "download-opendv", tmp_path / "in"], env=environment, check=True)
    assert {path.stem for path in tmp_path.glob("in/videos/*/*.webm")} == {"--I-TdCe2_g", "abcdefghijk"}
    assert len((tmp_path / "calls").read_text().split()) == 4


def yaws(clip):
    axes = clip.calibration.world_from_camera[0, 0, :, :2, 2] @ [1, 1j]
    return np.angle(axes / axes[1], deg=True)


def test_real_opendv_list(samples):
    entries = read_list(samples / "opendv", mini=False)  # its CSV and JSON agree
    assert (len(entries), sum(entry.split == "val" for entry in entries)) == (2139, 30)
    assert len(read_list(samples / "opendv", mini=True)) == 34


def test_real_waymo_frame(samples, ingest):
    (clip,) = ingest(samples / "waymo", ONE_FRAME, kind="waymo")
    assert yaws(clip) == pytest.approx([44.0, 0, -44.8], abs=0.3)
    assert clip.calibration.intrinsics[0, :, 0, 0] == pytest.approx([2060 / 3] * 3, rel=0.04)


def test_real_pandaset_frame(samples, ingest):
    (clip,) = ingest(samples / "pandaset", ONE_FRAME, kind="pandaset")
    lidar = json.loads((samples / "pandaset/001/lidar/poses.json").read_text())[0]
    rotation = Rotation.from_quat([lidar["heading"][axis] for axis in "xyzw"])
    offset = clip.calibration.world_from_camera[0, 0, 0, :3, 3] - [lidar["position"][axis] for axis in "xyz"]
    assert rotation.inv().apply(offset) == pytest.approx([0.01, 0.47, 1.81], abs=0.02)


def test_real_covla_record(samples, ingest, tmp_path):
    record = json.loads((samples / "covla/states-frame.jsonl").read_text())
    datasets.save(tmp_path / "in/states/scene.jsonl", record)
    datasets.save(
        tmp_path / "in/images/scene/0000.png", cv2.imencode(".png", np.full((1208, 1928), 99, np.uint8))[1].tobytes()
    )
    (clip,) = ingest(tmp_path / "in", ONE_FRAME, kind="covla")
    north_east_down = Rotation.from_euler("xyz", record["ego_state"]["orientations_ned"]).as_matrix()
    north, east, down = north_east_down[:, 0]
    assert clip.calibration.world_from_camera[0, 0, 0, :3, 2] == pytest.approx([east, north, -down], abs=0.02)


@pytest.fixture
def real_nuscenes(samples, tmp_path):
    """The samples lack the two large tables, so their key-frame rows are rebuilt from the published camera poses."""
    root = shutil.copytree(samples / "nuscenes", tmp_path / "nuscenes", copy_function=shutil.copyfile)
    tables = {path.stem: json.loads(path.read_text()) for path in root.glob("v1.0-mini/*.json")}
    channels, shots, poses = {row["token"]: row["channel"] for row in tables["sensor"]}, [], []
    for sample in json.loads((root / "derived/keyframe_camera_poses.json").read_text()):
        for channel, camera in sample["cameras"].items():
            if (root / camera["filename"]).exists():
                mount = next(
                    row
                    for row in tables["calibrated_sensor"]
                    if channels[row["sensor_token"]] == channel
                    and np.allclose(row["camera_intrinsic"], camera["intrinsic"])
                )
                ego_from_camera = datasets.matrix(
                    Rotation.from_quat(np.roll(mount["rotation"], -1)).as_matrix(), mount["translation"]
                )
                ego, token = camera["world_from_camera"] @ np.linalg.inv(ego_from_camera), str(len(shots))
                poses.append({"token": token, "translation": ego[:3, 3].tolist(), "rotation": datasets.wxyz(ego)})
                links = {
                    "sample_token": sample["sample_token"],
                    "ego_pose_token": token,
                    "calibrated_sensor_token": mount["token"],
                }
                shots.append(
                    {"token": token, "is_key_frame": True}
                    | links
                    | {key: camera[key] for key in ("filename", "timestamp")}
                )
    # The first scene has images but no published poses, so its car stands at the origin.
    poses.append({"token": "origin", "translation": [0, 0, 0], "rotation": [1, 0, 0, 0]})
    for mount in tables["calibrated_sensor"][:12]:
        for path in root.glob(f"samples/{channels[mount['sensor_token']]}/n015*"):
            links = {
                "sample_token": tables["scene"][0]["first_sample_token"],
                "calibrated_sensor_token": mount["token"],
            }
            file = {"filename": str(path.relative_to(root)), "timestamp": int(path.stem[-16:]), "is_key_frame": True}
            shots.append({"token": path.name, "ego_pose_token": "origin"} | links | file)
    for name, rows in (("sample_data", shots), ("ego_pose", poses), ("sample_annotation", [])):
        datasets.save(root / f"v1.0-mini/{name}.json", rows)
    for row in tables["map"]:
        datasets.save(root / row["filename"], b"")
    return root


def test_real_nuscenes_rig(real_nuscenes, ingest):
    clips = ingest(real_nuscenes, ONE_FRAME, "sources.nuscenes.max_bad_share=1", kind="nuscenes")
    assert [(clip.meta.scene, clip.meta.split) for clip in clips[:2]] == [
        ("scene-0061", "train"),
        ("scene-0103", "val"),
    ]
    assert yaws(clips[0]) + 0.3 == pytest.approx([55.2, 0.3, -56.4], abs=0.1)
    assert clips[0].calibration.world_from_camera[0, 0, 1, :3, 3] == pytest.approx([1.70, 0.02, 1.51], abs=0.01)


DEVKIT_POSES = """
import json, sys
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.geometry_utils import transform_matrix
from nuscenes.utils.splits import val
from pyquaternion import Quaternion
data = NuScenes("v1.0-mini", sys.argv[1], verbose=False)
def pose(shot, table):
    row = data.get(table, shot[table + "_token"])
    return transform_matrix(row["translation"], Quaternion(row["rotation"]))
poses = {s["timestamp"]: (pose(s, "ego_pose") @ pose(s, "calibrated_sensor")).tolist() for s in data.sample_data}
print(json.dumps([poses, val]))
"""


@pytest.mark.slow
def test_nuscenes_poses_and_splits_agree_with_the_devkit(real_nuscenes, ingest):
    poses, validation = run_with_devkit(DEVKIT_POSES, real_nuscenes)
    assert set(validation) == VALIDATION
    clips = ingest(real_nuscenes, ONE_FRAME, "sources.nuscenes.max_bad_share=1", kind="nuscenes")
    assert len(clips) == 3
    for clip in clips:
        theirs = [poses[str(round(times[0] * 1e6))] for times in clip.meta.details["source_times"].values()]
        assert clip.calibration.world_from_camera[0, 0] == pytest.approx(np.array(theirs), abs=1e-9)
