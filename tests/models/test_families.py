"""What the shared transformer promises for every pretrained family: parity, time for each frame, and causality."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from codrive.models import Cameras, CoDriveTransformer, attention
from codrive.models.attention import ContextCache
from tests.models.builders import CHANNELS, STOCK, model_with_cameras, random_cameras, stock_inputs, stock_wan
from tests.models.test_transformer import EXACT, gap

families = pytest.mark.parametrize("family", STOCK)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "config", [{}, {"cross_attn_norm": False}, {"patch_size": (3, 1, 2), "attention_head_dim": 24}]
)
@pytest.mark.parametrize("for_each_token", [False, True])
def test_wan_gives_the_stock_output(config, for_each_token):
    stock = stock_wan(**config)
    inputs = stock_inputs(family="wan")
    if for_each_token:
        inputs["timestep"] = 1000 * torch.rand(2, 3 * 4 * 8 // torch.tensor(stock.config.patch_size).prod())
    assert_close(CoDriveTransformer.from_backbone(stock)(**inputs).sample, stock(**inputs).sample, **EXACT)


def test_all_global_wan_is_the_stock_model_on_the_wide_latent_with_a_timestep_for_each_frame():
    stock = stock_wan()
    inputs = stock_inputs(images=6, family="wan") | {"timestep": 1000 * torch.rand(2, 3)}
    model = CoDriveTransformer.from_backbone(stock, attention="global", reprojection=True, actors=True)
    reprojected = torch.randn(2, CHANNELS + 14, *inputs["hidden_states"].shape[2:])
    output = model(**inputs, cameras=random_cameras(2, 3), reprojected=reprojected).sample
    inputs["timestep"] = inputs["timestep"].repeat_interleave(6 * 2 * 4, dim=1)
    assert_close(output, stock(**inputs).sample, **EXACT)


def test_all_local_wan_is_the_stock_model_on_each_vehicle():
    stock = stock_wan()
    inputs = stock_inputs(images=2, family="wan")
    model = CoDriveTransformer.from_backbone(stock, attention="local", rope_width="per_view")
    apart = [stock(**inputs | {"hidden_states": half}).sample for half in inputs["hidden_states"].chunk(2, dim=-1)]
    assert_close(model(**inputs, vehicles=2).sample, torch.cat(apart, dim=-1), **EXACT)


@families
def test_a_frames_timestep_and_place_travel_with_it(family):
    """Attention ignores the order of tokens, so shuffling frames with all that is said of them shuffles the output."""
    model = model_with_cameras(family)
    inputs = stock_inputs(images=4, frames=4, family=family) | {"timestep": 1000 * torch.rand(2, 4)}
    cameras = random_cameras(2, 2, frames=4)
    output = model(**inputs, cameras=cameras).sample
    order = torch.tensor([0, 2, 1, 3])  # the first is the cameras' reference, and the last gives the text its timestep
    shuffled = inputs | {
        "hidden_states": inputs["hidden_states"][:, :, order],
        "timestep": inputs["timestep"][:, order],
        "cameras": Cameras(cameras.world_from_camera[:, order], cameras.intrinsics),
    }
    assert_close(model(**shuffled, frame_indices=order).sample, output[:, :, order], **EXACT)
    assert gap(model(**shuffled).sample, output[:, :, order]) > 1e-3
    assert gap(model(**inputs | {"timestep": inputs["timestep"][:, -1]}, cameras=cameras).sample, output) > 1e-3


@families
def test_causal_mode_is_full_attention_under_a_mask(family, monkeypatch):
    model = model_with_cameras(family)
    inputs = stock_inputs(images=2, frames=4, family=family) | {"cameras": random_cameras(1, 2, frames=4)}
    inputs["timestep"] = torch.full((2, 4), 300.0)
    causal = model(**inputs, context=2).sample
    assert not causal[:, :, :2].any()
    assert gap(model(**inputs).sample[:, :, 2:], causal[:, :, 2:]) > 1e-3

    def masked(query, key, value):
        is_later = [(torch.arange(part.shape[1]) // 32 == 1) for part in (query, key)]  # 16 tokens a frame, then text
        mask = is_later[0][:, None] | ~is_later[1]
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)

    monkeypatch.setattr(attention, "attention", masked)
    assert_close(model(**inputs).sample[:, :, 2:], causal[:, :, 2:], **EXACT)


@families
@pytest.mark.parametrize("options", [{}, {"camera_pool": 2, "reach": 3.0, "rope_width": "per_view"}])
def test_a_cache_gives_the_uncached_output_from_the_later_frames_alone(family, options):
    model = model_with_cameras(family, **options)
    inputs = stock_inputs(images=6, frames=4, family=family)
    inputs |= {"cameras": random_cameras(3, 2, frames=4), "frame_indices": torch.tensor([0, 7, 8, 9]), "context": 3}
    cache = ContextCache()
    model(**inputs, cache=cache)

    inputs["hidden_states"][:, :, 3:] += 1
    inputs["timestep"] /= 2
    inputs["cameras"].world_from_camera[:, 3:, ..., :3, 3] += 0.01
    expected = model(**inputs).sample
    inputs["hidden_states"][:, :, :3] = torch.nan
    assert_close(model(**inputs, cache=cache).sample, expected, **EXACT)
    with pytest.raises(ValueError, match="one context"):
        model(**inputs | {"context": 2}, cache=cache)


@families
def test_the_family_is_saved_with_the_model(family, tmp_path):
    model = model_with_cameras(family)
    inputs = stock_inputs(4, family=family) | {"cameras": random_cameras(2, 2)}
    model.save_pretrained(tmp_path)
    assert_close(CoDriveTransformer.from_pretrained(tmp_path)(**inputs).sample, model(**inputs).sample)


def test_an_argument_of_another_family_is_refused():
    with pytest.raises(ValueError, match="wan model does not take image_embeds"):
        model_with_cameras("wan")(**stock_inputs(family="wan"), image_embeds=torch.ones(2, 3, 5))
