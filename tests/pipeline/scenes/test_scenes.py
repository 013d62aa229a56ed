from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codrive.pipeline.cli.evaluate import export_cases
from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import decode_video
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes import load_scene
from codrive.pipeline.scenes.manoeuvres import from_manoeuvres
from codrive.pipeline.scenes.paths import check_drivable

EXAMPLES = Path(__file__).parents[3] / "examples"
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
    """The middle of a three-camera rig, and where its middle camera looks."""
    cameras = scene.calibration.world_from_camera[:, vehicle]
    yaw = np.unwrap(np.arctan2(cameras[:, 1, 1, 2], cameras[:, 1, 0, 2]))
    return np.column_stack([cameras[:, :, :3, 3].mean(axis=1), yaw])


def speeds(poses):
    return 10 * np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1)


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
        (["path: straight 30 m", "start: [30, 0, 180], path: straight 30 m"], "", r"a and b collide at 1\.9 s"),
        (["path: straight 30 m"], "actors: [{kind: pedestrian, start: [20, 0, 90]}]", "a and pedestrian 1 collide"),
        (["speed: 20, path: stop in 5 m"], "", "needs over 9 m/s²"),
        (["path: wait 400 s"], "", "past the limits"),
        (["speed: 900"], "", "past the limits"),
        (["path: stop"], "actors: [{kind: car, colour: rad, start: [9, 9, 0]}]", "Did you mean 'red'"),
        (["path: stop"], "actors:\n- kind: car\n  start: [9, 9, 0]\n  colour: #ff0000", "in quotes"),
        (
            ["path: stop"],
            "actors: [{kind: car, start: [9, 9, 0], relative_to: c}]",
            "actor 1 .car.: there is no vehicle c",
        ),
        (["path: stop"], "actors: [{kind: car}]", "needs a `start` or a `path`"),
        (["path: stop"], "rig: {cameras: {front: {field_of_view: 50, position: [0, 0, 1]}}}", "its rig has front"),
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


@pytest.mark.parametrize(("header", "unit", "rate"), [("time", 1, 20), ("t", 1, 2), ("timestamp_ms", 1000, 30)])
def test_a_time_column_sets_the_speed(scene, tmp_path, header, unit, rate):
    times = np.arange(3 * rate + 1) / rate
    rows = np.column_stack(
        [(times + 1.7e9) * unit, 30 * np.sin(times / 5), 30 - 30 * np.cos(times / 5), np.degrees(times / 5)]
    )
    np.savetxt(tmp_path / "poses.csv", rows, delimiter=",", header=f"{header},x,y,heading", comments="")
    assert speeds(driven(scene("path: poses.csv"))) == pytest.approx([6] * 30, abs=0.05)


@pytest.mark.parametrize(("times", "message"), [((0, 100, 200), "name the unit"), ((0, 0.1, 0.1), "line 4")])
def test_times_that_cannot_be_right_are_refused(scene, tmp_path, times, message):
    (tmp_path / "poses.csv").write_text("time,x,y,heading\n" + "".join(f"{t},{x},0,0\n" for x, t in enumerate(times)))
    with pytest.raises(UserError, match=message):
        scene("path: poses.csv")


@pytest.mark.parametrize(
    "way", ["speed: 0, path: straight 10 m", "path: wait 1 s", "speed: 0", "path: [[2, 3], [2, 3]]", ""]
)
def test_a_vehicle_can_stand(scene, way):
    poses = driven(scene(f"start: [2, 3, 90], {way}"))
    assert len(poses) > 10
    assert poses == pytest.approx(np.tile([2, 3, 1.65, np.pi / 2], (len(poses), 1)))


def test_a_vehicle_stops_waits_and_pulls_away(scene):
    poses = driven(scene("speed: 8, path: 'straight 20 m, stop in 10 m, wait 2 s, speed 36 km/h, straight 40 m'"))
    standing = np.flatnonzero(speeds(poses) < 1e-6)
    assert (standing[0], len(standing)) == (50, 20)
    assert poses[standing, 0] == pytest.approx(30, abs=0.05)
    assert speeds(poses)[[0, -1]] == pytest.approx([8, 10])
    assert driven(scene("speed: 8, path: stop hard", top="frames: 40"))[-1, 0] == pytest.approx(4, abs=0.05)
    assert speeds(driven(scene("speed: 0, path: speed 5", top="frames: 60")))[-1] == pytest.approx(5)


MANOEUVRES = ["straight 7 m", "left 20", "lane right", "stop", "stop hard", "wait 0.35 s", "speed 3", "speed 9 in 3 s"]


@given(st.lists(st.sampled_from(MANOEUVRES), min_size=1, max_size=8), st.floats(0.5, 9))
def test_any_chain_of_gentle_manoeuvres_can_be_driven(manoeuvres, speed):
    poses = from_manoeuvres(", ".join(manoeuvres), np.zeros(4), speed)
    check_drivable(poses)
    assert np.abs(10 * np.diff(speeds(poses))).max(initial=0) < 8.1


def test_named_cameras_keep_their_own_lenses_and_mounts(scene, tmp_path):
    (tmp_path / "scene.yaml").write_text("""
rig:
  cameras:
    back: {field_of_view: 110, yaw: 180, position: [-1, 0, 1.2]}
    center: {field_of_view: 48, yaw: 0, position: [1.5, 0, 1.6]}
    side: {field_of_view: 90, yaw: -90, position: [0, -1, 1]}
vehicles:
  a: {images: {center: c.png, back: r.png, side: l.png}, start: [0, 0, 90], path: straight 5 m}""")
    loaded = load_scene(tmp_path / "scene.yaml", 48, 80)
    assert loaded.views == ("back", "center", "side")
    assert loaded.first_frames[0, :, 0, 0, 0].tolist() == [100, 50, 0]
    assert loaded.calibration.intrinsics[0, :, 0, 0] == pytest.approx(40 / np.tan(np.radians([55, 24, 45])))
    first = loaded.calibration.world_from_camera[0, 0]
    assert first[:, :3, 3] == pytest.approx(np.array([[0, -1, 1.2], [0, 1.5, 1.6], [1, 0, 1]]))
    assert first[:, :2, 2] == pytest.approx(np.array([[0, -1], [0, 1], [1, 0]]))


def test_actors_follow_their_paths_and_may_be_hit_on_request(scene):
    actors = """
collisions: true
actors:
  - {kind: car, colour: Red, relative_to: a, start: [6, 3.5, 0], speed: 10, path: "straight 5 m, lane right"}
  - {kind: pedestrian, start: [100, 62, 0], during: [0.5, 1]}"""
    loaded = scene("start: [100, 50, 90], path: straight 17.5 m", top=actors).actors
    assert loaded.poses[[0, -1], 0] == pytest.approx(np.array([[96.5, 56, 0, 1.57], [100, 80.5, 0, 1.57]]), abs=0.1)
    assert loaded.colours[0].argmax() == 0
    assert np.isnan(loaded.colours[1]).all()
    assert np.flatnonzero(loaded.present[:, 1]).tolist() == [5, 6, 7, 8, 9, 10]


def test_a_longer_path_is_not_cut_to_its_clip_and_the_other_vehicle_can_become_an_actor(filmed, tmp_path):
    clip = next(read_clips(filmed))
    source = f"folder: {filmed}, id: {clip.id}, cameras_of: [b]"
    (tmp_path / "scene.yaml").write_text(f"clip: {{{source}}}\nvehicles: {{b: {{speed: 5, path: straight 20 m}}}}")
    loaded = load_scene(tmp_path / "scene.yaml", 48, 80)
    assert loaded.calibration.world_from_camera.shape == (41, 1, 3, 4, 4)
    assert np.array_equal(loaded.first_frames[0], clip.frames()[1, :, 0])
    assert len(loaded.actors) == len(clip.actors) + 1
    recorded = np.array(clip.meta.details["actors"][0]["poses"])
    assert loaded.actors.poses[: len(recorded), 0, :3] == pytest.approx(recorded[:, :3], abs=1e-3)


def test_an_exported_cases_scene_file_commands_what_was_recorded(filmed, tmp_path):
    export_cases(filmed, tmp_path / "cases")
    for clip in read_clips(filmed):
        loaded = load_scene(tmp_path / "cases" / clip.id / "scene.yaml", 48, 80)
        cameras = clip.calibration.world_from_camera
        moved = cameras[0, 0, 0] @ np.linalg.inv(loaded.calibration.world_from_camera[0, 0, 0])
        assert moved @ loaded.calibration.world_from_camera == pytest.approx(cameras, abs=0.01)
        assert loaded.calibration.intrinsics == pytest.approx(clip.calibration.intrinsics, abs=0.01)
        assert np.array_equal(loaded.first_frames, clip.frames()[:, :, 0])
        assert loaded.actors.corners() @ moved[:3, :3].T + moved[:3, 3] == pytest.approx(
            clip.actors.corners(), abs=0.02
        )
        assert loaded.actors.colours == pytest.approx(clip.actors.colours)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_the_examples_load(file):
    assert load_scene(file, 48, 80).first_frames.std() > 20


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
        f"clip: {{folder: data/benchmark, id: {clip.id}}}\nframes: 14\ncollisions: true\n"
        f"vehicles:\n  b: {{speed: 1, path: right 20°}}\n",
        encoding="utf-8",
    )
    workspace.run("codrive", "generate", "scene.yaml", "--model", "outputs/model", "--out", "out")
    return clip, next(read_clips(Path("out")))


def test_a_clips_path_is_changed_and_generated_past_the_trained_length(workspace):
    clip, generated = change_one_path(workspace)
    before, after = clip.calibration.world_from_camera, generated.calibration.world_from_camera
    assert np.array_equal(after[:9, 0], before[:, 0])
    assert np.array_equal(after[0, 1], before[0, 1])
    assert np.array_equal(generated.actors.poses[:9], clip.actors.poses)
    assert np.linalg.norm(after[8, 1, 1, :3, 3] - after[0, 1, 1, :3, 3]) == pytest.approx(0.8, abs=0.02)
    assert decode_video(Path("out/b_right.mp4").read_bytes()).shape == (14, 32, 48, 3)
    assert len(decode_video(Path("out/preview.mp4").read_bytes())) == 14
    assert cv2.imread("out/top_down.png").std() > 5


@pytest.mark.slow
def test_a_seed_repeats_a_scene_and_another_changes_it(workspace):
    videos = []
    for out, seed in (("first", "5"), ("again", "5"), ("other", "6")):
        workspace.run("codrive", "generate", str(EXAMPLES / "cut_in.yaml"), "--seed", seed, "--out", out)
        videos.append(Path(out, "a_center.mp4").read_bytes())
    assert videos[0] == videos[1] != videos[2]
