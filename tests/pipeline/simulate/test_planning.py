import math
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.simulate.collection import list_shards
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.rig import intrinsics, vehicle_from_camera
from codrive.pipeline.simulate.routes import boxes_overlap
from codrive.pipeline.simulate.scenario import CAR_FOOTPRINT
from codrive.pipeline.simulate.towns import generate_town

MODES = ["crossing", "following", "oncoming", "turning", "merging", "parallel"]
town = cache(generate_town)


def planner(name, graph):
    params = validated(preset(name), name)
    return Planner(graph, params.clips.frames, params.simulate.planning, params.simulate.rig)


def frames_seen(observer, target):
    count = 0
    for (x, y, _, yaw), (other_x, other_y, *_) in zip(observer, target, strict=True):
        bearing = math.degrees(math.atan2(other_y - y, other_x - x) - yaw)
        in_a_camera = any(abs((bearing - camera + 180) % 360 - 180) <= 35 for camera in (-55, 0, 55))
        count += in_a_camera and math.hypot(other_x - x, other_y - y) <= 42
    return count


def check_appendix_a1(poses):
    """The numbers are the paper's, not the parameters'."""
    a, b = poses[:, 0], poses[:, 1]
    distance = np.linalg.norm(a[:, :3] - b[:, :3], axis=1)
    assert len(poses) == 81
    assert 8 <= distance.min() <= 34
    assert (distance <= 30).sum() >= 24
    assert (distance <= 22).sum() >= 10
    seen = frames_seen(a, b), frames_seen(b, a)
    assert max(seen) >= 24
    assert min(seen) >= 8


def check_drivable(poses, graph, slowest=0, fastest=14):
    steps = np.diff(poses[..., :3], axis=0)
    speed = 10 * np.linalg.norm(steps, axis=-1)
    assert speed.min() > slowest - 0.1
    assert speed.max() < fastest + 0.01
    assert np.abs(10 * np.diff(speed, axis=0)).max() < 9
    slip = np.angle(np.exp(1j * (np.arctan2(steps[..., 1], steps[..., 0]) - poses[1:, :, 3])))
    assert np.abs(slip[speed > 0.01]).max(initial=0) < 0.2
    assert graph.tree.query(poses[..., :2])[0].max() < 2.2


@pytest.mark.parametrize("mode", MODES)
def test_plans_pass_the_papers_filters(mode):
    graph = town("test")
    poses = planner("paper", graph).pair(mode, np.random.default_rng(0))
    check_appendix_a1(poses)
    check_drivable(poses, graph, slowest=4.8, fastest=8.8)


@pytest.mark.parametrize("mode", MODES)
@given(seed=st.integers(0, 10**6))
def test_plans_show_their_mode(mode, seed):
    graph = town(f"test{seed % 2}")
    poses = planner("quick", graph).pair(mode, np.random.default_rng(seed))
    check_drivable(poses, graph)
    gap = np.degrees(np.abs(np.angle(np.exp(1j * (poses[:, 0, 3] - poses[:, 1, 3])))))
    between = (poses[:, 1, 0] - poses[:, 0, 0]) + 1j * (poses[:, 1, 1] - poses[:, 0, 1])
    sideways = np.abs((between * np.exp(-1j * np.angle(np.exp(1j * poses[..., 3]).sum(axis=1)))).imag)
    assert {
        "crossing": 50 < gap[np.abs(between).argmin()] < 130,
        "following": gap.mean() < 25 and sideways.mean() < 0.75 * np.abs(between).mean(),
        "oncoming": gap.mean() > 150,
        "turning": np.degrees(np.ptp(poses[..., 3], axis=0)).max() >= 35,
        "merging": gap.mean() < 25 and (sideways[0] > sideways[-1] + 1.5 or abs(between[-1]) < 0.7 * abs(between[0])),
        "parallel": gap.mean() < 25 and sideways.max() > 1.4,
    }[mode]


def test_drives_stop_brake_hard_pull_away_and_have_all_speeds():
    plans = planner("quick", town("test"))
    poses = np.concatenate([plans.pair(MODES[seed % 6], np.random.default_rng(seed)) for seed in range(60)], axis=1)
    speed = 10 * np.linalg.norm(np.diff(poses[..., :2], axis=0), axis=-1)
    assert np.histogram(speed.mean(axis=0), range(0, 15, 2))[0].min() >= 4
    assert ((speed[0] > 1) & (speed[-1] == 0)).any()
    assert ((speed[0] == 0) & (speed[-1] > 1)).any()
    assert 10 * np.diff(speed, axis=0).min() < -6
    assert (10 * np.abs(np.diff(poses[..., 3], axis=0)) * speed).max() < 6.1


@given(seed=st.integers(0, 10**6))
def test_traffic_touches_nobody(seed):
    random, plans = np.random.default_rng(seed), planner("quick", town("test"))
    focal = plans.pair("oncoming", random)
    poses = np.concatenate([focal, plans.traffic(focal, random)], axis=1)
    assert 2 < poses.shape[1] <= 8
    first, second = np.triu_indices(poses.shape[1], 1)
    assert not boxes_overlap(poses[:, first], poses[:, second]).any()


@given(seed=st.integers(0, 10**6))
def test_box_overlap_agrees_with_opencv(seed):
    for poses in np.random.default_rng(seed).uniform(-4, 4, (20, 2, 4)) * [1, 1, 0, 1]:
        rectangles = [((x, y), CAR_FOOTPRINT, math.degrees(yaw)) for x, y, _, yaw in poses]
        assert boxes_overlap(*poses) == (cv2.rotatedRectangleIntersection(*rectangles)[0] != cv2.INTERSECT_NONE)


def test_every_lane_leads_on_without_a_jump():
    lanes = town("test").lanes
    for lane in lanes:
        assert lane.successors
        assert all(np.linalg.norm(lanes[after].points[0] - lane.points[-1]) < 0.01 for after in lane.successors)


def test_rig_is_the_papers(paper):
    mounts = vehicle_from_camera(paper.simulate.rig)
    axes = mounts[:, :3, 2]
    assert np.degrees(np.arctan2(axes[:, 1], axes[:, 0])) == pytest.approx([55, 0, -55])
    assert np.degrees(np.arcsin(axes[:, 2])) == pytest.approx([-4] * 3)
    assert mounts[:, 1:3, 3] == pytest.approx(np.array([[0.35, 1.65], [0, 1.65], [-0.35, 1.65]]))
    assert mounts[1, 0, 3] > mounts[0, 0, 3]
    assert (mounts[:, 2, 1] < -0.99).all()  # image rows run downward
    assert intrinsics(paper.simulate.rig, 384, 640)[1, 0, 0] == pytest.approx(457.007, abs=0.01)


def test_benchmark_towns_are_not_training_towns(quick):
    cases = {
        name: [
            case
            for shard in list_shards(name, getattr(quick.simulate, name), quick.simulate).values()
            for case in shard
        ]
        for name in ("pairs", "stand_in", "benchmark")
    }
    towns = {name: {case.town for case in listed} for name, listed in cases.items()}
    assert len(towns["benchmark"]) == quick.simulate.benchmark.towns
    assert not towns["benchmark"] & (towns["pairs"] | towns["stand_in"])
    assert len({case.id for case in cases["pairs"]}) == quick.simulate.pairs.cases
