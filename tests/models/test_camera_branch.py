"""The fast branch against the paper's equations, written out token by token in float64."""

import numpy as np
import pytest
import torch
from einops import rearrange, reduce
from torch.testing import assert_close

from codrive.models.attention import AttentionPlan, Projections
from tests.models.builders import model_with_cameras, random_cameras, stock_inputs

T, H, W, HEADS, HEAD = 3, 2, 4, 2, 16


def literal_branch(attn, video, text, world_from_camera, intrinsics, vehicle_of_view, own, is_global):
    """One sample's output for the tokens of vehicle `own`; `video` is in the order of equation 16."""
    views = len(vehicle_of_view)

    def heads(linear, norm, tokens):
        features = (tokens @ linear.weight.double().numpy().T + linear.bias.double().numpy()).reshape(-1, HEADS, HEAD)
        if norm is None:
            return features
        return features / np.sqrt((features**2).mean(-1, keepdims=True) + 1e-6) * norm.weight.double().numpy()

    q, k, v = heads(attn.to_q, attn.norm_q, video), heads(attn.to_k, attn.norm_k, video), heads(attn.to_v, None, video)
    text_k, text_v = heads(attn.add_k_proj, attn.norm_added_k, text), heads(attn.add_v_proj, None, text)
    extrinsics = np.linalg.inv(world_from_camera)
    transforms, vehicles = [], []
    for t, _, view, _ in np.ndindex(T, H, views, W):
        relative = extrinsics[t, view] @ np.linalg.inv(extrinsics[0, 0])  # (4)
        relative[:3, 3] /= 10
        projection = np.diag([intrinsics[view, 0, 0], intrinsics[view, 1, 1], 1, 1]) @ relative  # (5)
        transforms.append(np.kron(np.eye(HEAD // 4), projection))  # (17)
        vehicles.append(vehicle_of_view[view])
    inverses = np.linalg.inv(transforms)
    visible = [j for j, vehicle in enumerate(vehicles) if is_global or vehicle == own]

    outputs = []
    for i in (i for i, vehicle in enumerate(vehicles) if vehicle == own):
        per_head = []
        for head in range(HEADS):
            logits = [q[i, head] @ transforms[i] @ inverses[j] @ k[j, head] for j in visible]  # (7)
            logits += [(transforms[i].T @ q[i, head]) @ key for key in text_k[:, head]]  # (6), text untransformed
            weights = np.exp((np.array(logits) - max(logits)) / np.sqrt(HEAD))
            values = [inverses[j] @ v[j, head] for j in visible] + list(text_v[:, head])
            per_head.append(transforms[i] @ (weights / weights.sum() @ np.array(values)))  # (23)
        outputs.append(np.concatenate(per_head))
    return np.array(outputs)


@torch.no_grad()
def test_pooled_keys_are_the_means_of_squares_within_one_image():
    model, cameras = model_with_cameras(), random_cameras(2, 3, batch=1)
    query, key, value = torch.randn(3, 2, T, 3 * H * W, HEADS, HEAD)

    def branch(keys, values, pool, image):
        no_turn = torch.tensor([1.0, 0.0])
        plan = AttentionPlan(2, no_turn, image, cameras=model.prepare_cameras(cameras), camera_pool=pool)
        return plan.attend(Projections(query, keys, values)).camera

    means = [reduce(each, "r t (i a w b) n c -> r t (i w) n c", "mean", a=2, w=2, b=2) for each in (key, value)]
    assert_close(branch(key, value, 2, (H, W)), branch(*means, 1, (1, 2)))


@pytest.mark.parametrize(("vehicles", "views"), [(2, 3), (3, 1)])
@pytest.mark.parametrize(("block", "is_global"), [(0, False), (1, True)])
@torch.no_grad()
def test_branch_equals_the_equations(vehicles, views, block, is_global):
    model, cameras = model_with_cameras(), random_cameras(vehicles, views)
    attn, seen = model.transformer_blocks[block].attn, {}
    for name, layer in {"video": attn.to_q, "text": attn.add_q_proj, "branch": attn.to_camera_out}.items():
        layer.register_forward_pre_hook(lambda _, inputs, name=name: seen.update({name: inputs[0]}))
    model(**stock_inputs(images=vehicles * views), cameras=cameras)
    branch = rearrange(seen["branch"], "(b n) t (m h w) c -> b n (t h m w) c", n=vehicles, m=views, h=H)

    video = rearrange(seen["video"], "(b n) t (m h w) c -> b (t h n m w) c", n=vehicles, m=views, h=H)
    for sample, length in enumerate([3 + 3, 3 + 2 + 5]):
        for own in range(vehicles):
            expected = literal_branch(
                attn,
                video[sample].double().numpy(),
                seen["text"][sample * vehicles + own, :length].double().numpy(),
                cameras.world_from_camera[sample].flatten(1, 2).numpy(),
                cameras.intrinsics[sample].flatten(0, 1).numpy(),
                np.repeat(range(vehicles), views),
                own,
                is_global,
            )
            assert np.abs(expected).max() > 0.1
            assert_close(branch[sample, own].double(), torch.from_numpy(expected), atol=1e-4, rtol=0)


def test_bfloat16_features_do_not_round_the_poses():
    """Two cameras 200 m from the reference and 30 cm apart, where bf16's steps are over half a metre."""
    cameras = random_cameras(1, 1, batch=1)
    cameras.world_from_camera[..., :3, :3] = torch.eye(3)
    cameras.world_from_camera[0, :, 0, 0, :3, 3] = torch.tensor([[0, 0, 0], [0, 0, 200.0], [0, 0, 200.3]])
    transforms = model_with_cameras().prepare_cameras(cameras)
    # The point 200 m ahead of the reference, which in these cameras is at depths 0 and -0.3 m.
    points = torch.tensor([0, 0, 20, 1], dtype=torch.bfloat16).repeat(1, 3, 1, HEAD // 4)
    metres = 10 * transforms.apply(points, transforms.output)[0, 1:, 0, 2].float()
    assert_close(metres, torch.tensor([0, -0.3]), atol=0.005, rtol=0)
