import subprocess
from collections import Counter

import numpy as np
import pytest

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.simulate.lanes import headings, resample
from codrive.pipeline.simulate.opendrive import read_opendrive
from tests.pipeline.simulate.maps import BENDS, CARLA_TOWNS, STRAIGHT
from tests.pipeline.simulate.test_planning import MODES, check_appendix_a1


def plan(town, out, count, *options):
    command = ["codrive", "plan", "--map", town, "--count", str(count), "--seed", "1", "--out", out, *options]
    result = subprocess.run(command, cwd=out.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (out / "plans.png").stat().st_size > 10_000
    return np.load(out / "plans.npz"), result.stderr


def check_plans(town, plans, messages):
    """Against the lanes, and the paper's own numbers."""
    lines = [resample(lane.points, 0.5) for lane in read_opendrive(town).lanes]
    centres = np.concatenate(lines) @ [1, 1j, 0]
    directions = np.concatenate([headings(line) for line in lines])
    for poses in plans["poses"]:
        check_appendix_a1(np.insert(poses, 2, 0, axis=-1))
        speed = 10 * np.linalg.norm(np.diff(poses[..., :2], axis=0), axis=-1)
        assert 4.7 < speed.min() <= speed.max() < 8.81
        for x, y, yaw in poses[::4].reshape(-1, 3):
            assert (np.cos(directions[np.abs(centres - (x + 1j * y)) < 0.7] - yaw) > 0.9).any()
    counts = Counter(plans["mode"].tolist())
    assert max(counts.values()) - min(counts.values()) <= 1
    assert {mode for mode in MODES if mode in messages} == set(MODES) - set(counts)
    return set(counts)


def test_plans_on_a_map_with_all_modes(tmp_path):
    (tmp_path / "bends.xodr").write_text(BENDS)
    assert check_plans(tmp_path / "bends.xodr", *plan(tmp_path / "bends.xodr", tmp_path / "out", 12)) == set(MODES)


def test_modes_that_a_map_cannot_hold_are_reported(tmp_path):
    (tmp_path / "road.xodr").write_bytes(("\ufeff" + STRAIGHT.replace("\n", "\r\n")).encode())
    plans, messages = plan(
        tmp_path / "road.xodr",
        tmp_path / "out",
        3,
        "--set",
        "simulate.planning={modes: [crossing, oncoming], filters: {min_distance: 3}}",
    )
    assert plans["mode"].tolist() == ["oncoming"] * 3
    assert "cannot hold crossing" in messages
    # Traffic keeps right: eastbound cars are south of the centre line.
    eastbound = np.cos(plans["poses"][..., 2]) > 0
    assert plans["poses"][..., 1] == pytest.approx(np.where(eastbound, 498.25, 501.75), abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", CARLA_TOWNS)
def test_plans_on_carlas_towns(tmp_path, samples, name):
    town = samples / "carla" / f"{name}.xodr"
    assert check_plans(town, *plan(town, tmp_path / "out", 24)) >= {"crossing", "turning"}


@pytest.mark.parametrize(("text", "message"), [("not xml", "not an OpenDRIVE"), ("<OpenDRIVE/>", "with roads")])
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "town.xodr").write_text(text)
    with pytest.raises(UserError, match=message):
        read_opendrive(tmp_path / "town.xodr")


def test_the_builtin_simulator_films_three_vehicles_on_an_opendrive_map(tmp_path, quick):
    (tmp_path / "bends.xodr").write_text(BENDS)
    recorder = Recorder(BuiltinSimulator(), quick.clips, quick.simulate.planning, quick.simulate.rig)
    clip, _ = recorder.record(
        Case("case", "test", str(tmp_path / "bends.xodr"), "downtown", vehicles=3, number=2, seed=0, truth_every=8)
    )
    assert clip.frames().shape == (3, 3, 17, 48, 80, 3)
    assert (clip.meta.scene, clip.meta.details["interaction"]) == ("bends", "oncoming")
    assert all(len(actor["visible_frames"]) for actor in clip.meta.details["actors"][:3])
    # The bottom row of a camera 1.65 m up, pitched down by 4 degrees, meets the road.
    assert np.median(clip.truth.depth[:, 1, :, -1, 40]) == pytest.approx(3.44, abs=0.05)
