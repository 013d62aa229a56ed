from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.convoy import convoy
from codrive.models.neighbours import sharing_ground
from codrive.pipeline.clips.projection import in_image, project
from codrive.pipeline.simulate.rig import transform
from tests.models.builders import model_with_cameras, stock_inputs


@given(st.integers(0, 2**32))
def test_every_pair_that_sees_the_same_ground_is_linked_and_no_distant_one(seed):
    random, cameras = np.random.default_rng(seed), convoy(1, 3)
    places = random.uniform(-60, 60, (5, 3)) * [1, 1, 0] + [5e6, 5e6, 0]
    poses = transform(random.uniform(0, 7, 5), np.zeros(1), places)[:, None] @ cameras.world_from_camera[0].numpy()
    lenses = cameras.intrinsics[0].expand(5, -1, -1, -1)
    linked = sharing_ground(torch.from_numpy(poses), lenses, 35).numpy()

    ground = random.uniform(-110, 110, (20_000, 3)) * [1, 1, 0] + [5e6, 5e6, 0]
    seen = np.zeros((5, len(ground)))
    for time, vehicle, view in np.ndindex(poses.shape[:3]):
        seen[vehicle] += in_image(*project(ground, lenses[0, view].numpy(), poses[time, vehicle, view]), 1, 1, 35)
    assert linked[seen @ seen.T > 0].all()
    assert not linked[np.linalg.norm(places[:, None] - places, axis=2) > 105].any()


def test_a_convoy_links_only_near_vehicles():
    cameras = convoy(8, 3)
    assert (
        sharing_ground(cameras.world_from_camera[0], cameras.intrinsics[0], 35)[0].tolist() == [True] * 4 + [False] * 4
    )


@torch.no_grad()
def test_groups_that_are_apart_are_denoised_as_scenes_of_their_own():
    one = convoy(4, 3)
    poses = one.world_from_camera.repeat(2, 1, 1, 1, 1, 1)
    poses[0, :, 2:, :, 1, 3] += 150  # only in the first scene of the batch
    cameras, inputs = (
        replace(one, world_from_camera=poses, intrinsics=one.intrinsics.repeat(2, 1, 1, 1, 1)),
        stock_inputs(12),
    )
    sparse, dense = (model_with_cameras(reach=reach, rope_width="per_view") for reach in (35, None))
    output = sparse(**inputs, cameras=cameras).sample
    pair = replace(cameras, world_from_camera=poses[:, :, :2], intrinsics=cameras.intrinsics[:, :2])
    alone = dense(**inputs | {"hidden_states": inputs["hidden_states"][..., :24]}, cameras=pair).sample
    assert_close(output[0, ..., :24], alone[0], atol=1e-4, rtol=0)
    assert_close(output[1], dense(**inputs, cameras=cameras).sample[1], atol=1e-4, rtol=0)
