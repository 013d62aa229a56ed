from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.devkit import run_with_devkit
from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import decode_video
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes import load_scene
from codrive.pipeline.scenes.nuscenes import export_nuscenes
from codrive.pipeline.scenes.paths import from_manoeuvres
from codrive.pipeline.scenes.scene import vehicle_poses

IMAGES = "images: {left: l.png, center: c.png, right: r.png}"


@pytest.fixture
def scene(tmp_path):
    for level, name in enumerate("lcr"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((96, 160, 3), 50 * level, np.uint8))

    def scene(*vehicles, top=""):
        lines = [f"  {name}: {{{IMAGES}, {text}}}" for name, text in zip("ab", vehicles, strict=False)]
        (tmp_path / "scene.yaml").write_text("\n".join([top, "vehicles:", *lines]), encoding="utf-8")
        return load_scene(tmp_path / "scene.yaml", 48, 80)

    return scene


def driven(scene, vehicle=0):
    return vehicle_poses(scene.calibration.world_from_camera[:, vehicle])


@given(st.floats(10, 170), st.floats(5, 30), st.sampled_from([("left", 1), ("Right", -1)]))
def test_a_turn_ends_where_the_circle_says(degrees, radius, side):
    x, y, _, yaw = from_manoeuvres(f"straight 20 m, {side[0]} {degrees:.6f}° radius {radius:.6f} m", np.zeros(4), 0.5)[
        -1
    ]
    angle = np.radians(degrees)
    assert (x, y) == pytest.approx((20 + radius * np.sin(angle), side[1] * radius * (1 - np.cos(angle))), abs=0.15)
    assert yaw == pytest.approx(side[1] * angle, abs=0.03)


def test_manoeuvres_waypoints_and_a_pose_file_say_the_same(scene, tmp_path):
    rows = "".join(f"90;{5 + 0.5 * frame};2\r\n" for frame in range(21))
    (tmp_path / "poses.csv").write_text(f"\ufeffMy drive\r\n\r\nHeading;Y;X\r\n{rows};;\r\n", encoding="utf-8")
    ways = [
        "start: [2, 5, 90], speed: 5, path: straight 10 m",
        "speed: 5, path: [[2, 5], [2, 9], [2, 15]]",
        "path: poses.csv",
    ]
    expected = np.column_stack([np.full(21, 2), np.linspace(5, 15, 21), np.full(21, 1.65), np.full(21, np.pi / 2)])
    for way in ways:
        loaded = scene(way)
        assert driven(loaded) == pytest.approx(expected, abs=1e-3)
        assert loaded.first_frames[0, :, 0, 0, 0].tolist() == [0, 50, 100]


def test_a_lane_change_and_a_path_that_ends_early(scene):
    loaded = scene("path: lane left", "start: [0, -10, 0], path: straight 40 m")
    assert driven(loaded)[-1, [1, 3]] == pytest.approx([3.5, 0], abs=0.1)
    assert driven(loaded)[-1, 0] == pytest.approx(driven(loaded, 1)[-1, 0], abs=0.6)


def test_images_are_cut_around_the_principal_point(scene, tmp_path):
    for name in "lcr":
        cv2.imwrite(
            str(tmp_path / f"{name}.png"),
            cv2.circle(np.zeros((900, 1600, 3), np.uint8), (816, 491), 40, (255,) * 3, -1),
        )
    loaded = scene("path: straight 5 m", top="rig: nuscenes")
    moments = cv2.moments(loaded.first_frames[0, 1, ..., 0])
    centre = moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5
    assert centre == pytest.approx(loaded.calibration.intrinsics[0, 1, :2, 2], abs=0.1)
    assert centre == pytest.approx((40, 24), abs=0.5)


@pytest.mark.parametrize(
    ("vehicles", "top", "message"),
    [
        (["path: straight 30 m", "start: [30, 0, 180], path: straight 30 m"], "", r"a and b collide at 1\.8 s"),
        (["speed: 1, path: left 90 radius 2 m"], "", "tighter than"),
        (["speed: 20, path: left 90"], "", "too fast for the bend"),
        (["path: wiggle 3 m"], "", "vehicle a: 'wiggle 3 m' is not a manoeuvre"),
        (["path: 'straight 2,5 m'"], "", "decimal points"),
        (["path: straight 999999999999 m"], "", "past the limits"),
        (["path: straight 5 m"], "rig: waymo", r"l\.png is 160x96, but this rig's"),
        (["path: straight 5 m"], "promt: rain", "Did you mean 'prompt'"),
    ],
)
def test_mistakes_are_explained(scene, vehicles, top, message):
    with pytest.raises(UserError, match=message):
        scene(*vehicles, top=top)


def test_other_columns_are_ignored_and_a_spreadsheet_error_is_not_a_comment(scene, tmp_path):
    (tmp_path / "poses.csv").write_text("frame,x,y,heading\nfirst,0,0,0\nsecond,1,0,0\n")
    assert driven(scene("path: poses.csv"))[:, 0] == pytest.approx([0, 1])
    (tmp_path / "poses.csv").write_text("#N/A,0,0\n1,0,0\n2,0,0\n")
    with pytest.raises(UserError, match="line 1"):
        scene("path: poses.csv")


def test_headings_in_radians_are_noticed(scene, tmp_path):
    (tmp_path / "poses.txt").write_text("".join(f"0 {frame / 2} 1.571\n" for frame in range(9)))
    with pytest.raises(UserError, match="Headings are in degrees"):
        scene("path: poses.txt")


def test_text_about_the_old_path_is_dropped():
    assert (
        without_motion("A wet street at dusk. The car turns left at a crossing, past tall trees.")
        == "A wet street at dusk. past tall trees."
    )
    assert (
        without_motion("Wet noon, city street, red van and blue sedan")
        == "Wet noon, city street, red van and blue sedan"
    )


def change_one_path(workspace):
    clip = next(read_clips(Path("data/benchmark")))
    Path("scene.yaml").write_text(
        f"clip: {{folder: data/benchmark, id: {clip.id}}}\nframes: 14\nvehicles:\n  b: {{speed: 1, path: right 20°}}\n",
        encoding="utf-8",
    )
    workspace.run("codrive", "generate", "scene.yaml", "--model", "outputs/model", "--out", "out")
    return clip, next(read_clips(Path("out")))


def test_a_clips_path_is_changed_and_generated_past_the_trained_length(workspace):
    clip, generated = change_one_path(workspace)
    before, after = clip.calibration.world_from_camera, generated.calibration.world_from_camera
    assert np.array_equal(after[:9, 0], before[:, 0])
    assert after[0, 1] == pytest.approx(before[0, 1], abs=0.01)
    assert np.linalg.norm(after[8, 1, 1, :3, 3] - after[0, 1, 1, :3, 3]) == pytest.approx(0.8, abs=0.02)
    assert decode_video(Path("out/b_right.mp4").read_bytes()).shape == (14, 32, 48, 3)
    assert len(decode_video(Path("out/preview.mp4").read_bytes())) == 14
    assert cv2.imread("out/top_down.png").std() > 5


READ_WITH_DEVKIT = """
import json, sys
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.geometry_utils import BoxVisibility
data = NuScenes(version="v1.0-codrive", dataroot=sys.argv[1], verbose=False)
sample = data.get("sample", data.scene[0]["last_sample_token"])
path, (box,), lens = data.get_sample_data(sample["data"]["CAM_FRONT_LEFT"], box_vis_level=BoxVisibility.NONE)
print(json.dumps({"scenes": len(data.scene), "path": path, "centre": box.center.tolist(), "focal": lens[0, 0]}))
"""


@pytest.mark.slow
def test_nuscenes_devkit_opens_an_exported_scene(workspace):
    _, generated = change_one_path(workspace)
    export_nuscenes(Path("out"), Path("exported"), 1.65)
    found = run_with_devkit(READ_WITH_DEVKIT, Path("exported"))
    cameras = generated.calibration.world_from_camera[-1]
    other = cameras[1, :, :, 3].mean(axis=0) - [0, 0, 0.85, 0]
    assert found["scenes"] == 2
    assert found["centre"] == pytest.approx((np.linalg.inv(cameras[0, 0]) @ other)[:3], abs=1e-6)
    assert found["focal"] == pytest.approx(generated.calibration.intrinsics[0, 0, 0, 0])
    assert np.abs(cv2.imread(found["path"])[..., ::-1].astype(int) - generated.frames()[0, 0, -1]).mean() < 4
