"""Each formula against a value worked out by hand, and against the paper's equation written out naively."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from scipy.signal import savgol_filter
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.actors import box_corners
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.evaluate.analyses import rank_agreement
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.case_selection import balanced
from codrive.pipeline.evaluate.charges import settled
from codrive.pipeline.evaluate.frechet import frechet_distance
from codrive.pipeline.evaluate.instances import Detections, Expected, expected, localisation_errors, soft_hit
from codrive.pipeline.evaluate.odometry import chained
from codrive.pipeline.evaluate.scenes import LiftedView, scene_errors
from codrive.pipeline.evaluate.summary import METRICS, over_common_hits, table
from codrive.pipeline.evaluate.trajectories import ade, aligned, commanded_path, dtw, dtw_so_far

randoms = st.integers(0, 10**6).map(np.random.default_rng)
LOOKING_EAST = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def camera(x=0.0, y=0.0, yaw=0.0):
    return rigid(Rotation.from_euler("z", yaw).as_matrix() @ LOOKING_EAST, np.array([x, y, 1.65]))


def lens(width, height, focal):
    return np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])


def turned(degrees):
    return Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2].T


def test_alignment_does_not_turn_a_path_round():
    line = np.column_stack([np.arange(5.0), np.zeros(5)])
    assert ade(*aligned(-line, line)) == pytest.approx(2 * 2 * math.sin(math.radians(170 / 2)))
    assert ade(*aligned(line @ turned(-70), line)) == pytest.approx(2)  # 60 degrees remain


@given(randoms)
def test_the_commanded_path_is_seen_from_the_first_camera(random):
    x, y, yaw = random.uniform(-3, 3, 3)
    cos, sin = math.cos(yaw), math.sin(yaw)
    cameras = [camera(x, y, yaw), camera(x + 5 * cos - 2 * sin, y + 5 * sin + 2 * cos, yaw + 1)]
    assert commanded_path(np.array(cameras)) == pytest.approx(np.array([[0, 0], [5, 2]]))


def test_ade_and_dtw_by_hand():
    line = np.column_stack([np.arange(5.0), np.zeros(5)])
    # Half the speed, 8 degrees to the left: so small a turn is free, and the scale is not.
    recovered, commanded = aligned(line @ turned(8) / 2, line)
    assert ade(recovered, commanded) == pytest.approx((0 + 0.5 + 1 + 1.5 + 2) / 5)
    # One best warp pairs 0-0, 0.5-0, 1-1, 1.5-2, 2-3 and 2-4.
    assert dtw(recovered, commanded) == pytest.approx(0.5 + 0.5 + 1 + 2)


@given(randoms)
def test_ade_and_dtw_against_the_equations(random):
    g = np.cumsum(random.normal(1, 1, (12, 2)), axis=0)
    p = (g + random.normal(0, 0.3, (12, 2))) @ turned(random.uniform(-5, 5))
    found, wanted = aligned(p, g)
    u, _, vt = np.linalg.svd(p.T @ g)
    p = p @ u @ np.diag([1, np.linalg.det(u @ vt)]) @ vt
    p, g = savgol_filter(p, 5, 3, axis=0), savgol_filter(g, 5, 3, axis=0)
    assert ade(found, wanted) == pytest.approx(sum(math.dist(*pair) for pair in zip(p, g, strict=True)) / 12)
    costs = np.full((13, 13), np.inf)
    costs[0, 0] = 0
    for i, j in np.ndindex(12, 12):
        costs[i + 1, j + 1] = math.dist(p[i], g[j]) + min(costs[i, j + 1], costs[i + 1, j], costs[i, j])
    assert dtw_so_far(found, wanted) == pytest.approx(costs.diagonal()[1:])


def test_a_failed_step_goes_nowhere_and_is_counted():
    forward = rigid(np.eye(3), np.array([0, 0, -2.0]))
    path, failures = chained([None, forward, None, forward])
    assert path.tolist() == [[0, 0], [0, 0], [2, 0], [2, 0], [4, 0]]
    assert failures == 2


def test_cd_and_re_by_hand():
    """Through a long lens from one spot, one vehicle sees a wall at 10 m and the other at 12 m."""
    near, far = (
        [LiftedView(np.full((6, 8), depth), np.ones((6, 8), bool), lens(8, 6, 1e5), camera())] for depth in (10.0, 12.0)
    )
    chamfer, errors = scene_errors(near, far)
    assert chamfer == pytest.approx(2, abs=1e-3)
    assert errors == pytest.approx([2 / 10, 2 / 12])
    assert scene_errors(near, [LiftedView(far[0].depth, far[0].static, far[0].intrinsics, camera(yaw=np.pi))]) == (
        None,
        [],
    )


@given(randoms)
def test_cd_and_re_against_the_equations(random):
    height, width, focal = 6, 8, 5.0
    a, b = (
        [
            LiftedView(
                random.uniform(5, 45, (height, width)),
                random.random((height, width)) < 0.8,
                lens(width, height, focal),
                camera(*pose),
            )
            for pose in random.uniform(-1, 1, (2, 3)) * [3, 3, 0.5]
        ]
        for _ in range(2)
    )

    def back_projected(view):
        for v, u in np.argwhere(view.static):
            z = view.depth[v, u]
            yield (
                (
                    view.world_from_camera
                    @ [(u + 0.5 - width / 2) / focal * z, (v + 0.5 - height / 2) / focal * z, z, 1]
                ),
                z,
            )

    def projected(view, point):
        x, y, z, _ = np.linalg.inv(view.world_from_camera) @ point
        u, v = focal * x / z + width / 2, focal * y / z + height / 2
        return (u, v, z) if 0 < z <= 35 and 0 <= u < width and 0 <= v < height else None

    def bilinear(image, u, v):
        return np.interp(v, np.arange(height) + 0.5, [np.interp(u, np.arange(width) + 0.5, row) for row in image])

    clouds, errors = [], []
    for own, others in ((a, b), (b, a)):
        clouds.append(
            [x for view in own for x, _ in back_projected(view) if any(projected(other, x) for other in others)]
        )
        for target in own:
            for source in others:
                seen = filter(None, (projected(source, x) for x, z in back_projected(target) if z <= 35))
                if terms := [
                    abs(z - bilinear(source.depth, u, v)) / z for u, v, z in seen if source.static[int(v), int(u)]
                ]:
                    errors.append(np.mean(terms))
    halves = [np.mean([min(math.dist(p, q) for q in other) for p in own]) for own, other in (clouds, clouds[::-1])]
    assert scene_errors(a, b) == (pytest.approx(sum(halves) / 2, rel=1e-4), pytest.approx(errors, rel=1e-4))


def test_cd_and_re_hold_for_tall_images_far_from_the_origin():
    near, far = (
        [LiftedView(np.full((400, 160), depth), np.ones((400, 160), bool), lens(160, 400, 1e5), camera(5e6, 5e6))]
        for depth in (10.0, 12.0)
    )
    for turn in (0, 5):
        assert scene_errors(near, far, turn) == (pytest.approx(2, rel=1e-3), pytest.approx([0.2, 1 / 6], rel=1e-3))


def test_the_gates_and_the_box_by_hand():
    places = [(-10, 0, 0), (200, 0, 0), (36, 0, np.pi / 2), (10, 6.5, 0), (12.3, 0, 0), (12.3, 0, 0)]
    corners = box_corners(np.array([[(x, y, 0, yaw)] for x, y, yaw in places]), np.array([4.6, 1.9, 1.6]))
    present = np.arange(6)[:, None] < 5
    (target,) = expected(corners, present, np.array([camera()] * 6), lens(640, 384, 457), 384, 640)
    assert target.gates == ["behind", "too_small", "too_far", "touches_edge", "scored", "absent"]
    # The near face is 10 m away and 1.9 m wide. The roof is 5 cm below the camera, and ends 14.6 m away.
    assert target.boxes[4] == pytest.approx([320 - 43.415, 192 + 457 * 0.05 / 14.6, 320 + 43.415, 192 + 45.7 * 1.65])


def found(boxes, depths, tracks):
    sure = np.ones(len(depths))
    return Detections(np.reshape(boxes, (-1, 4)) * 1.0, sure, np.array(depths, float), np.array(tracks), sure > 0)


def test_hit_and_le_by_hand():
    # A box with a diagonal of 50 pixels, 20 m ahead, in four frames.
    target = Expected(
        np.tile([20, 0, 1.65], (4, 1)), np.tile([80.0, 85, 120, 115], (4, 1)), np.full(4, 20.0), ["scored"] * 4
    )
    beside, exact = [105, 85, 145, 115], [80, 85, 120, 115]
    video = [
        found([beside, exact], [27, 17], [1, 2]),
        *[found([beside], [27], [1])] * 2,
        found([exact], [24], [-1]),
    ]
    # Track 2 covers too little. Track 1 covers 3/4; its deviation 0.5 and depth error 0.35 each score a half.
    assert soft_hit(target, video) == (
        pytest.approx(0.75 * 0.5 * 0.5),
        pytest.approx({0: 0.25, 1: 0.25, 2: 0.25, 3: 0}),
    )
    errors = localisation_errors(target, video, np.array([camera()] * 4), lens(200, 200, 100))
    assert errors == pytest.approx(dict(enumerate([3, math.hypot(7, 6.75), math.hypot(7, 6.75), 4])))
    assert soft_hit(target, [found([], [], [])] * 4)[0] == 0


@given(randoms)
def test_hit_and_le_against_the_equations(random):
    def boxes(count):
        corner = random.uniform(70, 100, (count, 2))
        return np.hstack([corner, corner + random.uniform(20, 40, (count, 2))])

    def kernel(x, tau, kappa):
        return 1 if x <= tau else 0 if x >= kappa else (kappa - x) / (kappa - tau)

    def centre(box):
        return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2

    def iou(a, b):
        shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    gates = ["scored", *random.choice(["scored", "too_far"], 9)]
    target = Expected(random.normal(size=(10, 3)), boxes(10), random.uniform(10, 20, 10), gates)
    video = [found(boxes(2), random.uniform(10, 20, 2), random.permutation(5)[:2] - 1) for _ in range(10)]
    window = [t for t in range(10) if gates[t] == "scored"]
    candidates = []
    for track in range(4):
        shared = [(t, list(video[t].tracks).index(track)) for t in window if track in video[t].tracks]
        if len(shared) / len(window) >= 0.3:
            delta = np.mean(
                [
                    math.dist(centre(video[t].boxes[i]), centre(target.boxes[t]))
                    / math.dist(target.boxes[t][:2], target.boxes[t][2:])
                    for t, i in shared
                ]
            )
            g = np.mean(
                [kernel(abs(video[t].depths[i] - target.depths[t]) / target.depths[t], 0.3, 0.4) for t, i in shared]
            )
            candidates.append((delta, len(shared) / len(window) * kernel(delta, 0.4, 0.6) * g))
    assert soft_hit(target, video)[0] == pytest.approx(min(candidates)[1] if candidates else 0)

    errors = []
    for t in window:
        overlap, i = max((iou(box, target.boxes[t]), i) for i, box in enumerate(video[t].boxes))
        (u, v), z = centre(video[t].boxes[i]), video[t].depths[i]
        errors += [math.dist((z, (100 - u) / 100 * z, 1.65 + (100 - v) / 100 * z), target.centres[t])] * int(
            overlap > 0.1
        )
    measured = localisation_errors(target, video, np.array([camera()] * 10), lens(200, 200, 100))
    assert list(measured.values()) == pytest.approx(errors)


def test_frechet_distance_by_hand():
    # Means 1 and 5, standard deviations 1 and 3.
    assert frechet_distance(np.array([[0.0], [1], [2]]), np.array([[2.0], [5], [8]])) == pytest.approx(4**2 + 2**2)


@given(randoms)
def test_frechet_distance_against_the_formula(random):
    a, b = random.normal(size=(40, 5)) @ random.normal(size=(5, 5)), random.normal(1, 2, (30, 5))
    first, second = np.cov(a.T), np.cov(b.T)
    naive = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert frechet_distance(a, b) == pytest.approx(naive)


def record(case, method, scene=None, **observations):
    return (
        {"case": str(case), "scene": str(case if scene is None else scene), "method": method}
        | dict.fromkeys(METRICS, ())
        | observations
    )


def test_observations_are_pooled_and_undefined_scores_are_null():
    cells = table([record(0, "m", hit=[1, 1, 1], le=[1, 2, 3]), record(1, "m", hit=[0], le=[9, 9]), record(2, "m")])[
        "m"
    ]
    assert (cells["hit"]["value"], cells["le"]["value"]) == (0.75, 3)
    assert (cells["hit"]["cases"], cells["hit"]["of"]) == (2, 3)
    assert cells["cd"]["value"] is None
    assert "static scene" in cells["cd"]["reason"]


def test_missing_the_hard_sightings_does_not_lower_le():
    bold = record(0, "bold", le=[1, 2, 3, 9, 9])
    shy = record(0, "shy", le=[1, 2, 3], le_missed=2)
    cells = table([bold, shy, record(0, "shyer", le=[1, 2], le_missed=3)])
    assert [cells[method]["le"]["value"] for method in ("bold", "shy", "shyer")] == [3, 3, None]
    assert "missed (3 of 5)" in cells["shyer"]["le"]["reason"]


def scene_scores(errors, credited=4):
    return CaseScores(timelines={"re": list(errors.items())}, credits=[[credited]])


@given(randoms, st.integers(0, 4))
def test_losing_frames_does_not_lower_re_below_what_freezing_them_would(random, credited):
    own, frozen, recorded = (dict(enumerate(errors)) for errors in random.random((3, 4)))

    def settled_re(scores):
        return settled(scores, scene_scores(frozen), scene_scores(recorded), 4)[0]["re"][0]

    assert settled_re(scene_scores(own)) == pytest.approx(np.mean(list(own.values())))
    assert settled_re(scene_scores(own, credited)) >= settled_re(scene_scores(own))
    without_values = scene_scores({time: own[time] for time in range(credited)})
    freezing = scene_scores(frozen | {time: own[time] for time in range(credited)})
    assert settled_re(without_values) >= settled_re(freezing)


def test_a_video_that_stays_behind_gets_no_better_re_than_the_frozen_frame():
    def with_path_errors(re, metres):
        return CaseScores(timelines={"re": [(1, re)], "ade": [(1, metres)]}, credits=[[2]])

    references = with_path_errors(0.3, 4.0), with_path_errors(0.2, 0.1)
    assert settled(with_path_errors(0.1, 3.9), *references, 2)[0]["re"] == [0.3]
    assert settled(with_path_errors(0.1, 1.0), *references, 2)[0]["re"] == [0.1]


def test_a_score_that_rests_on_too_little_is_undefined_with_its_reason():
    cell = table([record(0, "m", ade=[0.1], ade_evidence=[3, 16]), record(1, "m", ade=[1], ade_evidence=[4, 16])])["m"][
        "ade"
    ]
    assert (cell["value"], cell["reason"]) == (None, "odometry could follow only 7 of 32 steps")


def test_two_methods_are_compared_over_their_common_hits():
    records = [
        record(0, "bold", le=[1, 9, 9]) | {"le_at": ["near", "far", "farther"]},
        record(0, "shy", le=[2]) | {"le_at": ["near"]},
        record(1, "bold", le=[9]) | {"le_at": ["near"]},
        record(1, "shy") | {"le_at": []},
        record(1, "third", le=[5]) | {"le_at": ["near"]},
    ]
    cells = table(over_common_hits(records, ("bold", "shy")))
    assert {method: row["le"]["value"] for method, row in cells.items()} == {"bold": 1, "shy": 2}


def test_intervals_are_paired_and_resample_whole_scenes():
    errors = np.random.default_rng(0).normal(5, 1, 100)
    records = [
        record(case, method, ade=[error + extra])
        for case, error in enumerate(errors)
        for method, extra in (("a", 0), ("b", 0.01))
    ]
    cells = table(records, reference="a")
    low, high = cells["b"]["ade"]["interval"]
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 10, rel=0.1)
    assert cells["b"]["ade"]["difference_interval"] == pytest.approx([0.01, 0.01])
    # Ten windows of each scene say no more than one.
    repeated = table(
        [record(10 * scene + n, "a", scene, ade=[error]) for scene, error in enumerate(errors) for n in range(10)]
    )
    assert np.diff(repeated["a"]["ade"]["interval"]) == pytest.approx(high - low, rel=0.1)


def test_rank_agreement_by_hand():
    assert rank_agreement([1, 2, 3, None], [10, 30, 20, 5]) == 0.5
    assert rank_agreement([1, 2, None], [1, 2, 3]) is None


def test_the_choice_of_cases_evens_out_skewed_candidates():
    random = np.random.default_rng(0)
    traits = np.column_stack([random.choice(3, 300, p=[0.7, 0.2, 0.1]), random.choice(2, 300, p=[0.8, 0.2])])
    chosen = traits[balanced(traits.tolist(), 24)]
    assert np.bincount(chosen[:, 0]).tolist() == [8, 8, 8]
    assert np.bincount(chosen[:, 1]).tolist() == [12, 12]
