"""The CARLA back end against a double of the server."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given

carla = pytest.importorskip("carla")

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.simulate.carla import conversions, server
from codrive.pipeline.simulate.carla.check import check_carla
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.simulate.collection import open_simulator
from tests.models.builders import rigid_transforms
from tests.pipeline.simulate.carla_double.client import Client
from tests.pipeline.simulate.carla_double.setup import double_settings, servers_left

CASE = Case("case", "pairs", "Bends", "downtown", vehicles=2, number=2, seed=0, truth_every=8)


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.setenv("CARLA_DOUBLE", str(tmp_path))
    monkeypatch.setattr(carla, "Client", Client)
    settings = double_settings(tmp_path)
    yield lambda *overrides: validated(with_overrides(preset("smoke"), [*settings, *overrides]), "test")
    assert not servers_left(tmp_path)


def recorder_for(params):
    simulator = open_simulator("carla", params)
    return Recorder(simulator, params.clips, params.simulate.planning, params.simulate.rig)


def record(params, cases=1):
    recorder = recorder_for(params)
    with closing(recorder.simulator):
        return [recorder.record(CASE) for _ in range(cases)][-1]


@given(rigid_transforms(metres=500))
def test_axes_agree_with_the_real_client(pose):
    pose = pose.numpy()
    transform = conversions.to_carla(pose)
    for vector, axis in zip(
        (transform.get_forward_vector(), transform.get_right_vector(), transform.get_up_vector(), transform.location),
        (pose[:3, 0], -pose[:3, 1], pose[:3, 2], pose[:3, 3]),
        strict=True,
    ):
        assert [vector.x, -vector.y, vector.z] == pytest.approx(axis, abs=1e-3)
    assert conversions.from_carla(transform) == pytest.approx(pose, abs=1e-3)
    assert np.linalg.det(conversions.from_carla(transform)) == pytest.approx(1, abs=1e-5)


def test_a_case_has_its_metadata_and_leaves_the_world_clean(params):
    settings = params("clips={height: 96, width: 160}")
    clip, _ = record(settings)
    details, world = clip.meta.details, Client.last_world
    assert not world.actors
    assert not world.settings.synchronous_mode
    assert world.manager.port is None
    assert (details["map"], details["interaction"]) == ("Bends", "oncoming")
    assert "approach each other" in details["structured_description"]
    assert "approach" not in clip.meta.description

    poses = np.array([actor["poses"] for actor in details["actors"]])
    assert {"pedestrian"} < {actor["kind"] for actor in details["actors"][2:]}
    assert np.linalg.norm(poses[2:, -1, :2] - poses[2:, 0, :2], axis=-1).min() > 0.5
    cameras = clip.calibration.world_from_camera
    assert cameras[..., :3, 3].mean(axis=2) == pytest.approx(
        poses[:2, :, :3].swapaxes(0, 1) + np.array([0, 0, 1.65]), abs=0.01
    )
    assert poses[:2, :, 1].min() > 0  # the map lies north of the origin

    # Vehicle A is warm and B cool, where the poses say they are: this fails on swapped colours or mirrored axes.
    for observer, warmth in ((0, -1), (1, 1)):
        points = np.linalg.inv(cameras[0, observer]) @ [*poses[1 - observer, 0, :2], 0.75, 1]
        view = np.argmax(points[:, 2])
        x, y, z = clip.calibration.intrinsics[observer, view] @ points[view, :3]
        red, _, blue = clip.frames()[observer, view, 0, int(y / z), int(x / z)].astype(int)
        assert warmth * (red - blue) > 5


@pytest.mark.parametrize(("fault", "servers"), [("crash", 2), ("hang", 2), ("drop", 2)])
def test_a_failed_server_is_replaced_and_the_case_is_the_same(tmp_path, params, fault, servers):
    settings = params("runtime.carla.timeout=1")
    undisturbed, _ = record(settings)
    (tmp_path / fault).touch()
    clip, _ = record(settings)
    assert not (tmp_path / fault).exists()
    assert len(list(tmp_path.glob("server-*"))) == 1 + servers
    assert clip.to_sample() == undisturbed.to_sample()


def test_a_collision_takes_the_next_seed(tmp_path, params):
    undisturbed, _ = record(params())
    (tmp_path / "collide").touch()
    clip, rejections = record(params())
    assert rejections["collision"] == 1
    assert clip.meta.details["actors"] != undisturbed.meta.details["actors"]


def test_too_few_distractors_reject_a_case(params, monkeypatch):
    monkeypatch.setattr("codrive.pipeline.simulate.cases.SEEDS", 2)
    with pytest.raises(UserError, match=r"all 2 seeds .*too few distractors"):
        record(params("simulate.planning.background.min_visible=100"))


def test_servers_are_restarted_on_a_count(tmp_path, params):
    record(params("runtime.carla.restart_every=1"), cases=2)
    assert len(list(tmp_path.glob("server-*"))) >= 2


def test_a_missing_map_is_an_error_before_any_case(params):
    with pytest.raises(UserError, match="lacks Town07"):
        record(params("simulate.pairs.towns=[Bends, Town07]"))


def test_a_server_that_cannot_start_is_explained(params):
    with pytest.raises(UserError, match=r"(?s)ended with status 127.*CarlaUE4\.sh"):
        record(params("runtime.carla.binary=/missing/CarlaUE4.sh"))


def test_an_attached_server_is_used_and_left_running(tmp_path, params):
    settings = params().runtime.carla
    running = server.Server(settings, settings.first_port)
    try:
        record(params("runtime.carla.binary=", f"runtime.carla.attach=['127.0.0.1:{settings.first_port}']"))
        time.sleep(0.2)
        (diary,) = tmp_path.glob("server-*")
        assert psutil.Process(int(diary.name.removeprefix("server-"))).status() != psutil.STATUS_ZOMBIE
    finally:
        running.stop()


def test_the_gpu_is_passed_in_the_way_that_carla_honours(params, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    binary = server.command(params().runtime.carla, 2010)
    assert Path(binary[0]).exists()
    assert {"-graphicsadapter=3", "-RenderOffScreen", "-carla-rpc-port=2010"} < set(binary)
    container = server.command(params("runtime.carla={binary: , image: carla}").runtime.carla, 2010)
    assert {"--gpus=device=3", "--publish=127.0.0.1:2010-2012:2010-2012"} < set(container)


def test_the_self_check_passes_a_good_server_and_catches_late_images(tmp_path, params):
    settings = params("clips={frames: 13, height: 96, width: 160}")
    check_carla(settings)
    (tmp_path / "lag").touch()
    with pytest.raises(UserError, match="out of step"):
        check_carla(settings)
