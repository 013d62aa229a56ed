import re
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes import DrivingEnv, SingleVehicleEnv

SCENE = """
town: {name: test}
frames: 41
vehicles:
  a: {start: [0, 0, 0], speed: 8}
  b: {start: [20, 0, 0], speed: 0, colour: red}
actors:
  - {kind: pedestrian, start: [12, -4, 0], path: straight 5 m}
"""


@pytest.fixture
def scene(tmp_path):
    (tmp_path / "scene.yaml").write_text(SCENE)
    return tmp_path / "scene.yaml"


def drive(env, action):
    env.reset(seed=0)
    steps = []
    while "a" in env.agents:
        steps.append(env.step({"a": action, "b": [0, 0]}))
    return steps


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|not having a spec)")
@pytest.mark.parametrize("world", ["simulator", "model"])
def test_the_libraries_own_checks_pass(scene, world, request):
    model = request.getfixturevalue("finished").root / "outputs/model" if world == "model" else None
    env = DrivingEnv(scene, model, seconds=1, render_mode="rgb_array")
    parallel_api_test(env, num_cycles=10)
    check_env(SingleVehicleEnv(env, "a", {"b": lambda observation: [1, 0]}))
    parallel_seed_test(lambda: DrivingEnv(scene, model, seconds=0.6), num_cycles=2)


def test_a_collision_ends_the_episode_and_braking_avoids_it(scene):
    env = DrivingEnv(scene, None, reward=lambda name, infos: infos["b"]["pose"][0] - infos[name]["pose"][0])
    observations, rewards, terminated, _, infos = drive(env, [0, 0])[-1]
    assert (infos["a"]["time"], infos["a"]["collisions"], infos["b"]["collisions"]) == (2.0, ["b"], ["a"])
    assert terminated == {"a": True, "b": True}
    assert rewards["a"] == pytest.approx(4)

    observations, _, terminated, truncated, infos = drive(env, [-4, 0])[-1]
    assert (truncated["a"], terminated["a"], observations["a"]["speed"]) == (True, False, 0)
    assert infos["a"]["pose"] == pytest.approx([8, 0, 0])
    red, green, _ = observations["a"]["cameras"][1, 24:27, 38:42].mean(axis=(0, 1))  # b's back, 12 m ahead
    assert red > 1.5 * green


def test_constant_steering_drives_a_circle_of_the_bicycles_radius(scene):
    places = np.array([infos["a"]["pose"][:2] for *_, infos in drive(DrivingEnv(scene, None), [0, 0.3])])
    centre = (-1.4, 2.8 / np.tan(0.3))  # in line with the rear axle
    assert len(places) == 10
    assert np.linalg.norm(places - centre, axis=1) == pytest.approx(np.hypot(*centre))


def test_the_simulator_shows_a_clips_own_town(filmed, tmp_path):
    clip = next(read_clips(filmed))
    (tmp_path / "scene.yaml").write_text(f"clip: {{folder: {filmed}, id: {clip.id}}}")
    observations, _ = DrivingEnv(tmp_path / "scene.yaml", None).reset()
    # The sun and the camera's tones are not those of the recording.
    assert np.corrcoef(observations["b"]["cameras"].ravel(), clip.frames()[1, :, 0].ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    "actions", [{"a": [0, 0]}, {"a": [0, np.nan], "b": [0, 0]}, {"a": [0], "b": [0, 0], "c": [0, 0]}]
)
def test_bad_actions_are_refused_and_change_nothing(scene, actions):
    env = DrivingEnv(scene, None)
    env.reset()
    with pytest.raises(UserError, match="vehicle"):
        env.step(actions)
    assert env.step({"a": [0, 0], "b": [0, 0]})[-1]["a"]["time"] == 0.4


@pytest.mark.slow
def test_the_example_policies_beat_blind_driving_in_the_simulator(pytestconfig):
    script = pytestconfig.rootpath / "examples/lane_keeping.py"
    options = ["--towns", "2", "--steps", "300", "--episodes", "4"]
    result = subprocess.run([sys.executable, script, *options], capture_output=True, text=True, check=True)
    rows = [
        re.findall(r"\d+(?:\.\d+)?", line)
        for line in (result.stdout + result.stderr).splitlines()
        if "lane offset" in line
    ]
    blind, teacher, cameras = np.array(rows, float)
    assert teacher[2] == 0
    assert cameras[2] < blind[2]
