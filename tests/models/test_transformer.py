import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from codrive.models import Cameras, CoDriveTransformer
from codrive.models import attention as attending
from tests.models.builders import (
    CHANNELS,
    model_with_cameras,
    random_cameras,
    rigid_transforms,
    stock_inputs,
    stock_model,
)

EXACT = {"atol": 1e-4, "rtol": 0}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def gap(first, second):
    return (first - second).abs().max().item()


@pytest.mark.parametrize("config", [{}, {"patch_size": 2}, {"patch_size_t": 3}])
@pytest.mark.parametrize("text_to_video", [False, True])
def test_reproduces_the_stock_model(config, text_to_video):
    stock, inputs = stock_model(**config), stock_inputs()
    inputs["image_embeds"] *= not text_to_video
    assert_close(CoDriveTransformer.from_backbone(stock)(**inputs).sample, stock(**inputs).sample, **EXACT)


def test_keeps_the_stock_weight_names():
    stock = stock_model()
    names = set(CoDriveTransformer.from_backbone(stock).state_dict())
    assert names >= set(stock.state_dict())
    assert all("to_camera_out" in name for name in names - set(stock.state_dict()))


def test_new_branches_start_silent_and_all_global_is_the_stock_model_on_the_wide_latent():
    stock, inputs = stock_model(), stock_inputs(images=6)
    model = CoDriveTransformer.from_backbone(stock, attention="global", reprojection=True)
    reprojected = torch.randn(2, CHANNELS + 2, *inputs["hidden_states"].shape[2:])
    output = model(**inputs, cameras=random_cameras(2, 3), reprojected=reprojected).sample
    assert_close(output, stock(**inputs).sample, **EXACT)


def test_all_local_is_the_stock_model_on_each_vehicle():
    stock, inputs = stock_model(), stock_inputs(images=2)
    model = CoDriveTransformer.from_backbone(stock, attention="local", rope_width="per_view")
    apart = [stock(**inputs | {"hidden_states": half}).sample for half in inputs["hidden_states"].chunk(2, dim=-1)]
    assert_close(model(**inputs, vehicles=2).sample, torch.cat(apart, dim=-1), **EXACT)


@pytest.mark.parametrize("geometry", ["shared", "per_vehicle"])
@given(new_from_world=rigid_transforms(metres=50_000))
def test_output_ignores_the_choice_of_world_frame(geometry, new_from_world):
    model, inputs, cameras = model_with_cameras(geometry=geometry), stock_inputs(images=4), random_cameras(2, 2)
    moved = replace(cameras, world_from_camera=new_from_world @ cameras.world_from_camera)
    output = model(**inputs, cameras=cameras).sample
    assert_close(model(**inputs, cameras=moved).sample, output, **EXACT)
    assert gap(model(**inputs, cameras=random_cameras(2, 2, seed=1)).sample, output) > 0.01


@pytest.mark.parametrize(("geometry", "notices"), [("shared", True), ("per_vehicle", False), ("none", False)])
def test_only_a_shared_frame_notices_where_the_other_vehicle_is(geometry, notices):
    model, inputs, cameras = model_with_cameras(geometry=geometry), stock_inputs(images=4), random_cameras(2, 2)
    poses = cameras.world_from_camera.clone()
    poses[:, :, 1, :, 0, 3] += 20
    change = gap(
        model(**inputs, cameras=cameras).sample, model(**inputs, cameras=Cameras(poses, cameras.intrinsics)).sample
    )
    assert change > 0.01 if notices else change < 1e-4


@pytest.mark.parametrize("vehicles", [2, 3])
@pytest.mark.parametrize("attention", ["local", "interleaved", "global"])
def test_only_global_attention_carries_anything_between_vehicles(attention, vehicles):
    model, inputs = model_with_cameras(attention=attention), stock_inputs(images=3 * vehicles)
    inputs["image_embeds"] = torch.randn(2, vehicles, 3, 5)
    cameras = random_cameras(vehicles, 3)
    before = model(**inputs, cameras=cameras).sample

    inputs["hidden_states"][..., -12:] += 1
    inputs["image_embeds"][:, -1] = torch.randn(2, 3, 5)
    cameras.world_from_camera[:, :, -1, :, :3, 3] += 5
    after = model(**inputs, cameras=cameras).sample
    assert gap(after[..., -12:], before[..., -12:]) > 0.01
    leak = gap(after[..., :-12], before[..., :-12])
    assert leak == 0 if attention == "local" else leak > 0.01


def test_blocks_alternate_between_local_and_global():
    model = model_with_cameras()
    assert [model.is_global(block) for block in range(4)] == [False, True, False, True]


def test_attention_sees_no_mask_and_no_padded_keys(monkeypatch):
    calls, attend = [], torch.nn.functional.scaled_dot_product_attention

    def spy(query, key, value, **options):
        if query.shape[2] >= 24:  # not the text refiner
            calls.append((key.shape[2], options))
        return attend(query, key, value, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    model_with_cameras()(**stock_inputs(images=2), cameras=random_cameras(2, 1))
    assert {keys for keys, _ in calls} == {video + real for video in (24, 48) for real in (3 + 3, 3 + 2 + 5)}
    assert not any(options for _, options in calls)


def test_captions_in_one_bucket_share_their_shapes_and_give_the_same_output(monkeypatch):
    model = model_with_cameras()
    inputs = stock_inputs(images=2) | {"cameras": random_cameras(2, 1)}
    expected = model(**inputs).sample
    shapes = []
    attend = attending.attention

    def spy(query, key, value, **options):
        shapes[-1].append((query.shape, key.shape))
        return attend(query, key, value, **options)

    monkeypatch.setattr(attending, "attention", spy)
    model.caption_bucket = 16
    for mask in (torch.ones(2, 7), inputs["encoder_attention_mask"]):
        shapes.append([])
        output = model(**inputs | {"encoder_attention_mask": mask}).sample
    assert shapes[0] == shapes[1] != []
    assert_close(output, expected, **EXACT)


def test_gradient_checkpointing_changes_no_gradient():
    gradients = []
    for checkpointing in (False, True):
        model = model_with_cameras()
        if checkpointing:
            model.enable_gradient_checkpointing()
        with torch.enable_grad():
            model(**stock_inputs(images=2), cameras=random_cameras(2, 1)).sample.square().mean().backward()
        gradients.append(model.transformer_blocks[0].attn.to_camera_out.weight.grad)
    assert gradients[0].abs().max() > 0
    assert_close(*gradients)


def test_saving_keeps_the_options_and_a_newer_format_is_refused(tmp_path):
    model, inputs, cameras = (
        model_with_cameras(attention="local", rope_width="per_view"),
        stock_inputs(4),
        random_cameras(2, 2),
    )
    model.save_pretrained(tmp_path)
    assert_close(
        CoDriveTransformer.from_pretrained(tmp_path)(**inputs, cameras=cameras).sample,
        model(**inputs, cameras=cameras).sample,
    )
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format 99"):
        CoDriveTransformer.from_pretrained(tmp_path)


def test_cameras_for_the_wrong_number_of_frames_are_refused():
    with pytest.raises(ValueError, match="one pose per"):
        model_with_cameras()(**stock_inputs(images=2), cameras=random_cameras(2, 1, frames=9))
