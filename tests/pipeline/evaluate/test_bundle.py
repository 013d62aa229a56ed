import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.projection import pinhole, project, rigid
from codrive.pipeline.evaluate.bundle import Sightings, adjusted

LENS = pinhole(500, 500, 320, 192)


@settings(max_examples=5)
@given(st.integers(0, 10**6).map(np.random.default_rng))
def test_a_turn_that_speeds_up_is_found_from_a_straight_guess_though_some_corners_move(random):
    times = np.arange(8)
    places = np.column_stack([0.01 * times**2, 0 * times, 0.5 * times + 0.04 * times**2])
    true = rigid(Rotation.from_rotvec(np.outer(0.01 * times, [0, 1, 0])).as_matrix(), places)
    points = random.uniform([-10, -5, 12], [10, 2, 40], (150, 3))
    velocities = random.normal(0, 0.3, points.shape) * (np.arange(150) < 15)[:, None]
    pixels = np.array([project(points + time * velocities, LENS, true[time])[0] for time in times])
    frames, corners = np.mgrid[1:8, :150].reshape(2, -1)
    sightings = Sightings(corners, 0 * frames, pixels[0, corners], frames, pixels[frames, corners])

    found = adjusted(rigid(true[:, :3, :3], np.outer(times, [0, 0, 0.7])), sightings, LENS)[:, :3, 3]
    assert found * places[-1, 2] / found[-1, 2] == pytest.approx(places, abs=0.03)
