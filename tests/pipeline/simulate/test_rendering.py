import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from codrive.models import Cameras
from codrive.models.controls import VEHICLE_BOX, Controls
from codrive.models.encoders import to_frames, to_pixels
from codrive.models.memory import Memory
from codrive.models.reprojection import reproject
from codrive.pipeline.evaluate.psnr import frozen, psnr
from codrive.pipeline.params.data import ClipSize
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder, plan_scenario
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.scenario import WEATHERS, RoadUser

SIZE = ClipSize(frames=5, height=192, width=320, crf=10)


@pytest.fixture(scope="module")
def simulator():
    return BuiltinSimulator()


@pytest.fixture
def plan(simulator, quick):
    def plan(mode, size=SIZE):
        planner = Planner(simulator.load("test", "downtown"), size.frames, quick.simulate.planning, quick.simulate.rig)
        return plan_scenario(planner, mode, 2, size, simulator.focal_kinds, np.random.default_rng(0))

    return plan


def lift(scenario, depth, vehicle, view):
    rows, columns = np.nonzero(depth < 40)
    rays = np.linalg.solve(scenario.intrinsics[view], np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]))
    pose = scenario.world_from_camera[0, vehicle, view]
    return pose[:3, :3] @ (rays * depth[rows, columns]) + pose[:3, 3:], rows, columns


def project(scenario, points, vehicle, view):
    inverse = np.linalg.inv(scenario.world_from_camera[0, vehicle, view])
    x, y, z = scenario.intrinsics[view] @ (inverse[:3, :3] @ points + inverse[:3, 3:])
    return x / z, y / z, z


@pytest.mark.parametrize("mode", ["following", "crossing"])
def test_depth_reprojects_from_one_vehicle_into_the_other(simulator, plan, mode):
    scenario = replace(plan(mode), weather="ClearNoon")
    depth, frames = simulator.truth(scenario).depth[:, :, 0], simulator.draw(scenario)[:, :, 0].astype(float)
    errors, colours = [], []
    for source, target in np.ndindex(3, 3):
        points, rows, columns = lift(scenario, depth[0, source], 0, source)
        x, y, z = project(scenario, points, 1, target)
        inside = (z > 1) & (z < 40) & (x >= 0) & (x < SIZE.width) & (y >= 0) & (y < SIZE.height)
        there = y[inside].astype(int), x[inside].astype(int)
        errors += list(depth[1, target][there] / z[inside] - 1)
        colours += list(np.abs(frames[1, target][there] - frames[0, source][rows[inside], columns[inside]]).mean(-1))
    assert len(errors) > 5000
    assert np.median(np.abs(errors)) < 0.015
    # Something nearer may hide a point, but the other camera cannot see through it.
    assert np.mean(np.array(errors) > 0.1) < 0.02
    assert np.median(colours) < 6


def test_the_road_is_where_the_depth_says(simulator, plan):
    scenario = plan("oncoming")
    points, rows, columns = lift(scenario, simulator.truth(scenario).depth[0, 1, 0], 0, 1)
    just_ahead = (rows > 0.9 * SIZE.height) & (np.abs(columns - SIZE.width / 2) < 30)
    assert np.abs(points[2, just_ahead]).max() < 0.03


@pytest.mark.parametrize("kind", ["sedan", "van"])
def test_a_box_holds_its_car_and_the_car_has_its_paint(simulator, plan, kind):
    scenario = plan("oncoming")
    cars = RoadUser(kind, "red"), RoadUser(kind, "blue")
    scenario = replace(scenario, users=cars, world_from_user=scenario.world_from_user[:, :2], weather="ClearNoon")
    boxes, frames = simulator.truth(scenario).boxes[:, :, 0], simulator.draw(scenario)[:, :, 0]
    for observer, other, channel in ((0, 1, 2), (1, 0, 0)):
        assert np.isnan(boxes[observer, :, observer]).all()
        view = np.nanargmax(boxes[observer, :, other, 2] - boxes[observer, :, other, 0])
        left, top, right, bottom = boxes[observer, view, other].astype(int)
        x, y, _ = project(scenario, scenario.world_from_user[0, other, :3, 3:] + [[0], [0], [0.7]], observer, view)
        assert left < x[0] < right
        assert top < y[0] < bottom
        assert frames[observer, view, top:bottom, left:right].mean(axis=(0, 1)).argmax() == channel


def test_triton_can_be_imported_after_the_simulator_has_started():
    script = """
from contextlib import suppress
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
BuiltinSimulator()
with suppress(ImportError):
    import triton"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_eleven_weathers_all_look_different(simulator, plan):
    scenario = plan("following", SIZE.model_copy(update={"height": 24, "width": 40}))
    pictures = np.array([simulator.draw(replace(scenario, weather=weather))[0, 1, 0] for weather in WEATHERS], float)
    differences = np.abs(pictures[:, None] - pictures).mean(axis=(2, 3, 4))
    assert len(pictures) == 11
    assert differences[np.triu_indices(11, 1)].min() > 2


def test_a_case_does_not_depend_on_what_was_filmed_before(simulator, quick):
    def record(town, style):
        recorder = Recorder(simulator, quick.clips, quick.simulate.planning, quick.simulate.rig)
        return recorder.record(Case("case", "test", town, style, vehicles=2, number=3, seed=0, truth_every=8))[
            0
        ].to_sample()

    first = record("test", "downtown")
    assert record("other", "old_town") != first
    assert record("test", "downtown") == first


@pytest.mark.parametrize("mode", ["turning", "following", "oncoming"])
def test_reprojection_with_exact_depth_follows_the_cameras(simulator, plan, mode):
    scenario = plan(mode, SIZE.model_copy(update={"frames": 9, "height": 48, "width": 80}))
    scenario = replace(scenario, users=scenario.users[:2], world_from_user=scenario.world_from_user[:, :2])
    frames, truth = simulator.draw(scenario), simulator.truth(scenario)

    def reprojected(offset, **options):
        poses = scenario.world_from_camera.copy()
        poses[..., :3, 3] += offset
        cameras = Cameras.from_pixels(poses, np.tile(scenario.intrinsics, (2, 1, 1, 1)), 48, 80)
        controls = Controls(cameras)
        depth = torch.from_numpy(truth.depth[:, :, 0]).flatten(0, 1)
        memory = Memory.of(to_pixels(frames)[:, :, :, 0].flatten(0, 1), depth, controls.during([0]))
        return reproject(memory, controls, **options)

    result = reprojected(0)
    assert psnr(to_frames(reprojected(0, most_sources=3).video), frames) > psnr(to_frames(result.video), frames) - 0.5
    assert psnr(to_frames(result.video), frames) > psnr(frozen(frames), frames) + 4
    assert psnr(to_frames(reprojected([4e6, -3e6, 100]).video), to_frames(result.video)) > 40
    boxes = np.stack([truth.boxes[0, :, :, 1], truth.boxes[1, :, :, 0]])
    whole = np.argwhere((boxes[..., 0] > 0) & (boxes[..., 2] < 80) & (boxes[..., 2] - boxes[..., 0] > 5))
    assert len(whole)
    for vehicle, view, time in whole:
        left, top, right, bottom = boxes[vehicle, view, time].astype(int)
        assert result.masks[vehicle, view, 1, time, top:bottom, left:right].mean() > 0.5
    assert not reprojected(0, boxes=False).masks[:, :, 1].any()

    guides, on_car = result.guides.movedim(2, -1), result.masks[:, :, 1] > 0
    place, direction, paint = guides[on_car][:, :9].split(3, dim=1)
    sides = 2 * place / torch.tensor(VEHICLE_BOX)
    assert sides.abs().amax(dim=1) == pytest.approx(1, abs=1e-3)
    assert ((sides * direction).gather(1, sides.abs().argmax(dim=1, keepdim=True)) < 0).all()  # rays enter the box
    assert len(paint.unique(dim=0)) <= 2
    assert guides[:, 1, :, -1, 35:45, 2].abs().median() < 0.01  # the road
