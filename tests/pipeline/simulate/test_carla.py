"""The CARLA back end with the real client, against a server that speaks its wire protocol."""

import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from codrive.pipeline.cli.doctor import checks
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.simulate.carla import server
from codrive.pipeline.simulate.carla.check import check_carla
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.simulate.collection import open_simulator

CASE = Case("case", "pairs", "Bends", "downtown", vehicles=2, number=2, seed=0, truth_every=8)
NO_TRAFFIC = "simulate.planning.background={vehicles: 0, pedestrians: 0, min_visible: 0}"


@pytest.fixture
def params(carla_server):
    return lambda *overrides: validated(with_overrides(preset("smoke"), [*carla_server.settings, *overrides]), "test")


def record(params, *cases):
    with closing(open_simulator("carla", params)) as simulator:
        recorder = Recorder(simulator, params.clips, params.simulate.planning, params.simulate.rig)
        return [recorder.record(case) for case in cases or [CASE]][-1]


def test_axes_agree_with_the_real_client(carla_python):
    script = Path(__file__).with_name("client_axes.py")
    subprocess.run([carla_python, "-B", script, Path(server.__file__).parent], check=True)


def test_a_case_has_its_metadata_and_leaves_the_world_clean(params, carla_server):
    settings = params("clips={height: 96, width: 160}")
    clip, _ = record(settings)
    details = clip.meta.details
    assert carla_server.logs[0].read_text().splitlines()[-1] == "free with 0 actors"
    assert (details["map"], details["interaction"]) == ("Bends", "oncoming")
    assert "approach each other" in details["structured_description"]
    assert "approach" not in clip.meta.description

    poses = np.array([actor["poses"] for actor in details["actors"]])
    assert {"pedestrian"} < {actor["kind"] for actor in details["actors"][2:]}
    assert np.linalg.norm(poses[2:, -1, :2] - poses[2:, 0, :2], axis=-1).mean() > 0.5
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


def test_named_cameras_are_filmed_and_actors_are_stored_with_the_servers_boxes(params):
    back = "back: {field_of_view: 110, yaw: 180, position: [-2.5, 0, 1.2]}"
    clip, _ = record(params(f"simulate.rig.cameras={{center: {{field_of_view: 50, position: [2, 0, 1.6]}}, {back}}}"))
    assert clip.meta.views == ("back", "center")
    assert clip.calibration.intrinsics[0, :, 0, 0] == pytest.approx(24 / np.tan(np.radians([55, 25])))
    assert clip.vehicles.vehicle_from_camera[1, :, :3, 3] == pytest.approx(
        np.array([[-2.5, 0, 1.2], [2, 0, 1.6]]), abs=0.01
    )
    assert len(clip.actors) == len(clip.meta.details["actors"]) - 2
    assert clip.actors.sizes == pytest.approx(np.tile([4.6, 2, 1.4], (len(clip.actors), 1)))
    assert np.array_equal(np.isnan(clip.actors.colours[:, 0]), clip.actors.kinds == "pedestrian")


def test_heavy_traffic_ends_cleanly_across_a_change_of_town(params, carla_server, capfd):
    traffic = validated(preset("node"), "node").simulate.planning.background.model_dump_json()
    settings = params("simulate.pairs.towns=[Bends, Other]", f"simulate.planning.background={traffic}")
    clip, rejections = record(settings, CASE, replace(CASE, town="Other"))
    assert clip.meta.scene == "Other"
    assert "server failure" not in rejections
    assert "CARLA failed" not in "".join(capfd.readouterr())
    (log,) = carla_server.logs
    assert log.read_text().count("free with 0 actors") == 2


@pytest.mark.parametrize("fault", ["crash", "hang", "drop"])
def test_a_failed_server_costs_one_time_out_and_the_case_is_the_same(params, carla_server, fault, capfd):
    with closing(open_simulator("carla", settings := params("runtime.carla.timeout=4", NO_TRAFFIC))) as simulator:
        recorder = Recorder(simulator, settings.clips, settings.simulate.planning, settings.simulate.rig)
        undisturbed, _ = recorder.record(CASE)
        carla_server.cause(fault)
        clip, _ = recorder.record(CASE)
    assert carla_server.has_happened(fault)
    assert "".join(capfd.readouterr()).count("CARLA failed") == 1
    assert len(carla_server.logs) == 2
    assert clip.to_sample() == undisturbed.to_sample()


def test_a_collision_takes_the_next_seed(params, carla_server):
    carla_server.cause("collide")
    clip, rejections = record(params())
    assert rejections["collision"] == 1
    assert clip.meta.details["quality"]["rejected_seeds"] == rejections.total()


def test_too_few_distractors_reject_a_case(params, monkeypatch):
    monkeypatch.setattr("codrive.pipeline.simulate.cases.SEEDS", 2)
    with pytest.raises(UserError, match=r"all 2 seeds .*too few distractors"):
        record(params("simulate.planning.background.min_visible=100"))


def test_servers_are_restarted_on_a_count(params, carla_server):
    record(params("runtime.carla.restart_every=1", NO_TRAFFIC), CASE, CASE)
    assert len(carla_server.logs) == 2


def test_a_missing_map_is_an_error_before_any_case(params):
    with pytest.raises(UserError, match=r"(?s)lacks Town07.*AdditionalMaps"):
        record(params("simulate.pairs.towns=[Bends, Town07]"))


def test_a_server_that_cannot_start_is_explained(params):
    with pytest.raises(UserError, match=r"(?s)ended with status 127.*CarlaUE4\.sh"):
        record(params("runtime.carla.binary=/missing/CarlaUE4.sh"))


def test_doctor_checks_the_clients_environment(params, tmp_path):
    assert dict(checks(params()))["CARLA's client"]().endswith("bin/python")
    with pytest.raises(UserError, match="codrive setup-carla"):
        dict(checks(params(f"runtime.carla.environment={tmp_path / 'none'}")))["CARLA's client"]()


def test_an_attached_server_is_left_running_freely(params, carla_server):
    running = server.CarlaServer(params().runtime.carla, carla_server.port)
    try:
        record(params("runtime.carla.binary=", f"runtime.carla.attach=['127.0.0.1:{carla_server.port}']"))
        time.sleep(0.2)
        (log,) = carla_server.running()
        assert log.read_text().endswith("free with 0 actors\n")
    finally:
        running.stop()


def test_the_gpu_is_passed_in_the_way_that_carla_honours(params, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    binary = server.command(params().runtime.carla, 2010)
    assert Path(binary[0]).exists()
    assert {"-graphicsadapter=3", "-RenderOffScreen", "-carla-rpc-port=2010"} < set(binary)
    container = server.command(params("runtime.carla={binary: , image: carla}").runtime.carla, 2010)
    assert {"--gpus=device=3", "--publish=127.0.0.1:2010-2012:2010-2012"} < set(container)


def test_the_self_check_passes_a_good_server_and_catches_late_images(params, carla_server):
    settings = params("clips={frames: 13, height: 96, width: 160}")
    check_carla(settings)
    carla_server.cause("lag")
    with pytest.raises(UserError, match="out of step"):
        check_carla(settings)
