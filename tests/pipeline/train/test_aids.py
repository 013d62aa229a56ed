"""The motion targets, and the moved first frames."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from codrive.models import Cameras
from codrive.models.flow import Conditions, Prompt
from codrive.models.motion import FRAME_CHANNELS, MOTION_CHANNELS, OF_FRAME, UNIT, cell_centres, enlarged, moved
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.train.batches import TrainingBatch
from codrive.pipeline.train.loss import TrainingLoss
from codrive.pipeline.train.motion import MotionTargets
from tests.models.builders import CHANNELS, model_with_cameras

ROWS, COLUMNS = 6, 10
LENS = torch.tensor([[0.7, 0, 0.5], [0, 1.2, 0.5], [0, 0, 1]], dtype=torch.float64)
LOOKING_ALONG_X = torch.tensor([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.6], [0, 0, 0, 1]], dtype=torch.float64)


def driving(*vehicles):
    """Each vehicle is where it starts, ahead and to the left, and its metres a frame."""
    poses = LOOKING_ALONG_X.repeat(1, 5, len(vehicles), 1, 1, 1)
    for index, (ahead, left, step) in enumerate(vehicles):
        poses[0, :, index, 0, 0, 3] = ahead + step * torch.arange(5)
        poses[0, :, index, 0, 1, 3] = left
    return Cameras(poses, LENS.expand(1, len(vehicles), 1, 3, 3))


def last_frame_of_first_vehicle(cameras):
    values = MotionTargets.of(cameras, ROWS, COLUMNS).values[0, 0, :, FRAME_CHANNELS - sum(OF_FRAME) : FRAME_CHANNELS]
    return values.T.unflatten(1, (ROWS, COLUMNS)).split(OF_FRAME)


@given(st.floats(0, 1.4))
def test_a_spot_on_the_road_comes_from_where_the_first_camera_saw_it(step):
    street, *_ = last_frame_of_first_vehicle(driving((0, 0, step)))
    x, y = cell_centres(ROWS, COLUMNS)[:, 5, 3] - 0.5
    depth = 1.6 * 1.2 / y
    expected = torch.stack([x, y]) * (depth / (depth + 4 * step) - 1)
    assert_close(UNIT * street[:, 5, 3], expected, atol=1e-4, rtol=0)


def test_a_vehicle_that_keeps_its_distance_stays_in_place_while_the_street_moves():
    street, vehicle, near, _ = last_frame_of_first_vehicle(driving((0, 0, 1), (10, 3.6, 1), (-40, 0, 0)))
    assert divmod(int(near.argmax()), COLUMNS) == (3, 2)  # 0.5 + 1.2 * 0.8 / 10 down, and 0.5 - 0.7 * 3.6 / 10 across
    assert vehicle.abs().max() < 1e-4 < street[:, 3, 2].abs().min()


@pytest.mark.parametrize("others", [[], [(-10, 0, 1)]])
def test_no_token_is_near_a_vehicle_that_is_absent_or_behind(others):
    assert not last_frame_of_first_vehicle(driving((0, 0, 1), *others))[2].any()


@given(st.floats(-np.pi, np.pi), st.floats(-1e6, 1e6))
def test_the_targets_ignore_the_maps_origin_and_north(yaw, metres):
    cameras = driving((0, 0, 1), (15, 2, -0.5))
    turned = torch.eye(4, dtype=torch.float64)
    turned[:2] = torch.tensor([[np.cos(yaw), -np.sin(yaw), 0, metres], [np.sin(yaw), np.cos(yaw), 0, -metres]])
    elsewhere = Cameras(turned @ cameras.world_from_camera, cameras.intrinsics)
    ours, theirs = (MotionTargets.of(each, ROWS, COLUMNS).values for each in (cameras, elsewhere))
    assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_enlarging_keeps_a_slope_up_to_the_edge():
    assert_close(enlarged(cell_centres(ROWS, COLUMNS)[None], (48, 80))[0], cell_centres(48, 80))


def test_a_way_fetches_the_colour_at_its_end():
    frames = torch.rand(1, 3, 8, 16, generator=torch.Generator().manual_seed(0))
    colours, inside = moved(frames, torch.tensor([4 / 16 / UNIT, 0]).view(1, 2, 1, 1))
    assert_close(colours[..., :-4], frames[..., 4:])
    assert inside[..., -1].max() < 0.5 < inside[..., :-4].min()


@pytest.mark.parametrize("family", ["hunyuan", "wan"])
def test_a_pretrained_family_learns_the_motion_targets(family, tmp_path):
    model = model_with_cameras(family).train()
    assert model.family.width >= MOTION_CHANNELS
    cameras = driving((0, 0, 1), (15, 2, -0.5))
    _, token_height, token_width = model.family.patch
    latents, noise = torch.randn(2, 1, 2, 1, CHANNELS, 2, 2 * token_height, 3 * token_width)
    conditions = Conditions(latents[:, :, :, :, :1], [Prompt(torch.randn(3, 12))], cameras.every(4))
    batch = TrainingBatch(latents, noise, torch.tensor([0.9]), conditions, motion=MotionTargets.of(cameras, 2, 3))

    def loss(weight):
        recipe = Recipe(**preset("paper")["train"]["recipe"] | {"motion_weight": weight})
        return TrainingLoss(recipe, 1, tmp_path, torch.device("cpu"))

    before = loss(1).of_motion_alone(model, batch).item()
    assert (loss(1)(model, batch) - loss(0)(model, batch)).item() == pytest.approx(before, rel=1e-3)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        loss(1)(model, batch).backward()
        optimizer.step()
    assert loss(1).of_motion_alone(model, batch).item() < 0.7 * before


def test_aids_that_are_off_are_not_among_a_runs_settings():
    """Else a run that was saved before they existed could not be continued."""
    train = validated(preset("paper"), "paper").train
    assert not train.stage5.model_dump().keys() & {"excerpt", "motion_only"}
    aids = {"loss", "box_weight", "motion_weight", "perceptual", "random_start", "actor_dropout"}
    assert not train.recipe.model_dump().keys() & aids
