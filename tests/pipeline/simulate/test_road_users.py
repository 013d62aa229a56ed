from collections import Counter
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codrive.models.sizes import front_view
from codrive.pipeline.clips.format import Clip, view_order
from codrive.pipeline.clips.projection import pose_of, project, seen_from
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder, plan_scenario
from codrive.pipeline.simulate.collection import list_shards
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.scenario import CAR_KINDS, SIZES
from codrive.pipeline.simulate.towns import generate_town


@pytest.fixture(scope="module")
def streets(quick):
    """The road users of thirty cases in a town with parking, and their poses."""
    planner = Planner(generate_town("test", varied=True), 17, quick.simulate.planning, quick.simulate.rig)
    assert planner.graph.parking
    modes = planner.held_modes * 6
    plans = [
        plan_scenario(planner, mode, 2, quick.clips, CAR_KINDS, np.random.default_rng(n))
        for n, mode in enumerate(modes[:30])
    ]
    return [(plan.users, pose_of(plan.world_from_user)) for plan in plans]


def test_no_two_road_users_touch(streets):
    for users, poses in streets[:10]:
        for frame in poses[::4]:
            boxes = [
                ((x, y), SIZES[user.kind][:2], np.degrees(yaw))
                for user, (x, y, _, yaw) in zip(users, frame, strict=True)
            ]
            assert not any(cv2.rotatedRectangleIntersection(*pair)[0] for pair in combinations(boxes, 2))


def test_there_are_all_kinds_and_some_park_cut_in_and_cross(streets):
    events = Counter()
    for users, poses in streets:
        ahead, left = seen_from(poses[:, :2, None], poses[:, None])
        turn = np.abs(np.sin(poses[:, None, :, 3] - poses[:, :2, None, 3]))
        enters_the_lane = (np.abs(left[0]) > 2) & (np.abs(left[-1]) < 1.2) & (ahead[-1] > 0) & (ahead[-1] < 25)
        for index, user in enumerate(users[2:], 2):
            events[user.label] += 1
            if user.label in ("pedestrian", "cyclist"):
                events["crosses"] += (enters_the_lane & (turn[-1] > 0.8))[:, index].any()
            else:
                events["parks"] += not np.ptp(poses[:, index], axis=0).any()
                events["cuts in"] += (enters_the_lane & (turn.max(axis=0) < 0.7))[:, index].any()
    assert len(events) == 8
    assert min(events.values()) >= 3, events


@given(st.lists(st.integers(-179, 180), min_size=1, max_size=8, unique=True))
def test_views_run_clockwise_around_the_one_that_looks_ahead(yaws):
    ordered = np.array(yaws)[view_order(yaws)]
    assert abs(ordered[front_view(len(yaws))]) == min(map(abs, yaws))
    assert sorted(ordered) == sorted(yaws)
    assert (-np.diff(ordered) % 360).sum() < 360


def test_a_camera_that_looks_back_lets_the_papers_filters_pass_in_one_lane():
    back = "back: {field_of_view: 110, yaw: 180, position: [-2, 0, 1]}"
    cameras = f"{{center: {{field_of_view: 50, position: [2, 0, 1.5]}}, {back}}}"
    overrides = ["simulate.planning={modes: [following], filters: {min_distance: 8, leader_must_see: true}}"]
    params = validated(with_overrides(preset("quick"), [*overrides, f"simulate.rig.cameras={cameras}"]), "test")
    recorder = Recorder(BuiltinSimulator(), params.clips, params.simulate.planning, params.simulate.rig)
    filmed, _ = recorder.record(Case("case", "test", "test", "downtown", 2, 0, 0, truth_every=8))
    clip = Clip.from_sample(filmed.to_sample())
    assert clip.meta.views == ("back", "center")
    poses = clip.vehicles.poses(clip.calibration.world_from_camera)
    ahead, left = seen_from(poses[0, 0], poses[0, 1])
    assert abs(left) < 2
    leader = int(ahead > 0)
    # The follower is where the back camera's own lens puts it.
    camera = clip.calibration.world_from_camera[0, leader, 0]
    (x, y), _ = project(poses[0, 1 - leader, :3] + [0, 0, 0.7], clip.calibration.intrinsics[leader, 0], camera)
    box = clip.truth.boxes[leader, 0, 0, 1 - leader]
    assert box[0] <= x <= box[2]
    assert box[1] <= y <= box[3]


def test_a_share_of_the_training_towns_is_varied_and_no_benchmark_town(quick, paper):
    def varied(settings, name):
        return np.mean([shard[0].varied for shard in list_shards(name, settings.sets[name], settings).values()])

    assert varied(quick.simulate, "pairs") == pytest.approx(quick.simulate.pairs.variety, abs=0.1)
    assert varied(quick.simulate, "benchmark") == varied(paper.simulate, "pairs") == 0
    assert paper.simulate.planning.road_users is None
