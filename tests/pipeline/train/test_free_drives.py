"""Stage 6 on the model's own drives: their schedule, their laps, their losses, and resuming."""

from itertools import count, islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from codrive.models.controls import Controls
from codrive.models.critic import FEATURES, Critic
from codrive.models.reprojection import box_masks
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.params.training import CausalStage
from codrive.pipeline.train.free_drives import lap_motion
from codrive.pipeline.train.likeness import unlike_in_texture
from codrive.pipeline.train.loop import train
from codrive.pipeline.train.schedule import GROUPS, between_drives, schedule
from tests.models.test_rollout import HEIGHT, WIDTH, driving, parked
from tests.pipeline.train.test_samples import trainer_of
from tests.pipeline.train.test_training import CPU, RATES, history, job_for, selection


@given(st.integers(1, 12), st.integers(0, 99))
def test_a_drive_keeps_its_clips_and_none_is_under_way_at_a_checkpoint(longest, seed):
    stage = CausalStage(steps=120, batch=2, tasks=[{"sources": []}], free_steps=longest, **RATES)
    steps = list(schedule(selection(50), stage, 0, seed))
    assert len(steps) == 120
    for step in steps:
        assert step.age < longest
        if step.age:
            before = steps[step.number - GROUPS]
            assert (before.age, list(before.rows)) == (step.age - 1, list(step.rows))
        if between_drives(stage, step.number):
            assert not any(later.age for later in steps[step.number : step.number + GROUPS])


@given(st.floats(-1, 1), st.integers(1, 5))
def test_a_lap_begins_where_the_last_ended_and_shows_the_same_traffic(turn, laps):
    cameras = driving([0, 3, 7], origin=1000.0)
    cos, sin = torch.tensor(turn).double().cos(), torch.tensor(turn).double().sin()
    last = cameras.world_from_camera[0, -1, 0, 0]
    last[:3, :3] = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ last[:3, :3]
    controls = Controls(cameras, parked(3, 1015, 1001))
    earlier, later = (controls.moved(lap_motion(controls, number)) for number in (laps - 1, laps))
    assert_close(later.cameras.world_from_camera[:, 0], earlier.cameras.world_from_camera[:, -1])
    masks = box_masks(controls, HEIGHT, WIDTH)
    assert masks.any()
    assert (box_masks(later, HEIGHT, WIDTH) != masks).sum() <= 2


def test_a_texture_may_move_along_its_rows_but_not_to_the_sky_and_not_blur():
    recorded = torch.rand(2, 3, 12, 20, generator=torch.Generator().manual_seed(0)) + torch.arange(12.0)[:, None] / 6

    def unlike(images):
        return unlike_in_texture(images, recorded, torch.Generator().manual_seed(0)).item()

    assert unlike(recorded.roll(7, dims=3)) == pytest.approx(0, abs=1e-6)
    assert unlike(recorded.flip(2)) > 0.3
    assert unlike(recorded.mean(dim=3, keepdim=True).expand_as(recorded)) > 0.05


def test_the_critic_learns_the_difference_and_pushes_the_generator_to_close_it():
    torch.manual_seed(0)
    critic = Critic()
    recorded = [torch.randn(8, features, 4, 6) for features in FEATURES]
    offset = torch.tensor(0.5, requires_grad=True)
    optimizer = torch.optim.Adam(critic.parameters(), 1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        offset.grad = None
        contest = critic([level + offset for level in recorded], recorded, weight=0.1)
        contest.sum().backward()
        optimizer.step()
    assert not contest.any()  # the logged loss stays that of the pictures
    for judge, level in zip(critic.judges, recorded, strict=True):
        assert judge(level + offset).mean() < judge(level).mean() - 0.5
    assert offset.grad > 0


def test_a_drive_goes_on_from_the_models_own_frames_beyond_the_clips_end(workspace):
    workspace.set("train.stage6={steps: 40, free_steps: 6}")
    trainer = trainer_of(workspace, "stage6")
    oldest = next(step for step in trainer.steps() if step.age == 2)  # the clips hold two steps
    for step, reading in trainer.read_ahead(islice(trainer.steps(), oldest.number + 1)):
        trainer.take(step, reading)
    trainer.validate(oldest)
    drive = trainer.drives.drives[oldest.number % GROUPS, 0]
    assert drive.age == 3
    assert (drive.rollout.last_frames - drive.recorded).abs().mean(dim=(2, 4, 5)).min() > 0.01
    expected = drive.controls.during([4]).moved(lap_motion(drive.controls, 1))
    assert_close(drive.rollout.last_controls.cameras.world_from_camera, expected.cameras.world_from_camera)


def test_a_stop_waits_for_the_drives_to_end_and_the_result_is_the_same(workspace):
    workspace.set("train.stage6={steps: 10, free_steps: 3}")
    train(undisturbed := job_for(workspace, "stage6", "whole"), CPU)
    job, calls = job_for(workspace, "stage6", "resumed"), count()
    assert not train(job, CPU, stop_requested=lambda: next(calls) >= 1)
    assert len(history(job)) == 3 * GROUPS
    assert train(job, CPU)
    assert tree_hashes(job.out) == tree_hashes(undisturbed.out)


def test_a_finished_stage_that_is_made_longer_starts_new_drives(workspace):
    workspace.set("train.stage6={steps: 40, free_steps: 6}")
    trainer = trainer_of(workspace, "stage6")
    under_way = next(step for step in trainer.steps() if step.age).number
    for step, reading in trainer.read_ahead(islice(trainer.steps(under_way), 4)):
        assert trainer.take(step, reading)["gradient_norm"] > 0
