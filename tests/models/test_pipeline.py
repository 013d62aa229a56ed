import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLHunyuanVideo15, FlowMatchEulerDiscreteScheduler
from torch.testing import assert_close
from transformers import ByT5Tokenizer, T5Config, T5EncoderModel

from codrive.models import Cameras, CoDrivePipeline, PatchCodec
from codrive.models.depth import DepthNet
from codrive.models.flow import Conditions, Prompt, flow_loss, flow_times
from codrive.models.painter import Painter
from tests.models.builders import CHANNELS, model_with_cameras, random_cameras


def make_pipeline(vae):
    text = T5EncoderModel(T5Config(vocab_size=384, d_model=12, d_kv=4, d_ff=8, num_layers=1, num_heads=2)).eval()
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3)
    pipeline = CoDrivePipeline(vae, text, ByT5Tokenizer(), scheduler, model_with_cameras(), steps=2, guidance=2.0)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def real_vae():
    return AutoencoderKLHunyuanVideo15(latent_channels=CHANNELS, block_out_channels=(8, 8, 8, 8, 8), layers_per_block=1)


def generate(pipeline, vehicles=2, **options):
    first = np.random.default_rng(0).integers(0, 256, (vehicles, 3, 16, 32, 3), dtype=np.uint8)
    cameras = random_cameras(vehicles, 3, frames=5, batch=1)
    return pipeline(first, cameras, **{"prompt": "a street"} | options, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("codec", "vehicles"), [(lambda: PatchCodec(CHANNELS), 3), (real_vae, 2)])
def test_a_saved_pipeline_generates_the_same_video(tmp_path, codec, vehicles):
    pipeline = make_pipeline(codec())
    video = generate(pipeline, vehicles)
    assert video.shape == (vehicles, 3, 5, 16, 32, 3)
    assert video.std() > 1
    pipeline.save_pretrained(tmp_path)
    # Weights that are mapped from a file lie at other addresses, which can change a sum's last bit.
    again = generate(CoDrivePipeline.from_pretrained(tmp_path), vehicles)
    assert np.abs(again.astype(int) - video).mean() < 0.01


def test_a_long_video_is_continued_from_its_own_last_frames():
    pipeline = make_pipeline(PatchCodec(CHANNELS))
    pipeline.register_to_config(frames=5)
    first, cameras = np.zeros((1, 1, 16, 16, 3), np.uint8), random_cameras(1, 1, frames=11, batch=1)
    whole = pipeline(first, cameras, generator=torch.Generator().manual_seed(0))
    assert whole.shape[2] == 11
    generator = torch.Generator().manual_seed(0)
    one = pipeline(first, Cameras(cameras.world_from_camera[:, :5], cameras.intrinsics), generator=generator)
    two = pipeline(one[:, :, -1], Cameras(cameras.world_from_camera[:, 4:9], cameras.intrinsics), generator=generator)
    assert np.array_equal(whole[:, :, :9], np.concatenate([one, two[:, :, 1:]], axis=2))


def test_guidance_runs_from_the_empty_prompt_to_the_prompt():
    pipeline = make_pipeline(PatchCodec(CHANNELS))
    unprompted = generate(pipeline, prompt="", guidance=1)
    assert np.array_equal(generate(pipeline, guidance=0), unprompted)
    assert not np.array_equal(generate(pipeline, guidance=1), unprompted)
    assert not np.array_equal(generate(pipeline, guidance=1), generate(pipeline, guidance=6))


def test_a_perfect_denoiser_has_no_loss_and_samples_the_data():
    """Equations 8 and 9 and the sampler must agree on the direction of time and the order of views."""
    data = torch.randn(1, 2, 3, CHANNELS, 3, 2, 4)
    wide = torch.cat([data[:, vehicle, view] for vehicle in range(2) for view in range(3)], dim=-1)

    def perfect(model_input, timestep, *_, **__):
        noisy, first, mask = model_input.split([CHANNELS, CHANNELS, 1], dim=1)
        assert mask[0, 0, :, 0, 0].tolist() == [1, 0, 0]
        assert_close(first, wide * mask)
        return ((noisy - wide) / (timestep / 1000),)

    conditions = Conditions(data[:, :, :, :, :1], [Prompt(torch.zeros(1, 12))])
    pipeline = make_pipeline(PatchCodec(CHANNELS))
    pipeline.transformer.forward = perfect
    assert flow_loss(pipeline.transformer, data, torch.randn_like(data), torch.tensor([0.3]), conditions) < 1e-10
    assert_close(pipeline.sample(conditions, 3, steps=5), data, atol=1e-4, rtol=0)


def test_the_multistep_solver_is_of_second_order_and_guidance_is_reused():
    pipeline, passes = make_pipeline(PatchCodec(CHANNELS)), []
    conditions = Conditions(torch.zeros(1, 1, 1, CHANNELS, 1, 2, 4), [Prompt(torch.zeros(5, 12))])

    def growth(model_input, timestep, text, *_, **__):
        """Guided by 2, the velocity is x + 1, whose flow is known."""
        passes.append(text.shape[1])
        return (model_input[:, :CHANNELS] - (text.shape[1] != 5) * 1.0,)

    def error(steps, **settings):
        pipeline.register_to_config(**settings)
        noise = torch.randn(conditions.first.shape, generator=torch.Generator().manual_seed(0))
        found = pipeline.sample(conditions, 1, steps, generator=torch.Generator().manual_seed(0))
        return (found - ((noise + 1) / np.e - 1)).abs().max().item()

    pipeline.transformer.forward = growth
    assert error(16) / error(32) == pytest.approx(2, rel=0.1)
    assert error(16, solver="multistep") / error(32) == pytest.approx(4, rel=0.15)
    exact = error(16)
    passes.clear()
    assert error(16, guide_every=4) == pytest.approx(exact, abs=1e-5)
    assert len(passes) == 20


def with_painter(painter):
    pipeline = make_pipeline(PatchCodec(CHANNELS))
    pipeline.register_modules(transformer=model_with_cameras(reprojection=True), depth=DepthNet(16, 32, 2).eval())
    plain = generate(pipeline)
    pipeline.register_modules(painter=painter)
    return pipeline, plain


def test_an_unfitted_painter_changes_nothing_and_the_first_frames_are_the_given_ones():
    pipeline, plain = with_painter(Painter(4))
    video = generate(pipeline)
    assert np.array_equal(video[:, :, 1:], plain[:, :, 1:])
    assert np.array_equal(video[:, :, 0], np.random.default_rng(0).integers(0, 256, (2, 3, 16, 32, 3), dtype=np.uint8))


def test_a_scene_of_one_frame_needs_no_painting():
    first = np.full((1, 1, 16, 32, 3), 7, np.uint8)
    assert np.array_equal(with_painter(Painter(4))[0](first, random_cameras(1, 1, frames=1, batch=1))[:, :, 0], first)


def test_the_painter_is_saved_with_the_pipeline(tmp_path):
    pipeline, plain = with_painter(Painter(4))
    torch.nn.init.normal_(pipeline.painter.head.weight, std=0.01)
    pipeline.save_pretrained(tmp_path)
    again = generate(CoDrivePipeline.from_pretrained(tmp_path)).astype(int)
    assert np.abs(again - generate(pipeline)).mean() < 0.01 < 1 < np.abs(again - plain)[:, :, 1:].mean()


def test_the_median_flow_time_is_shifted():
    assert flow_times(torch.tensor(0.5), shift=3).item() == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("shape", "frames", "message"),
    [((1, 3, 16, 32, 3), 5, "one scene"), ((2, 3, 20, 32, 3), 5, "multiples of 8")],
)
def test_inputs_that_do_not_fit_are_explained(shape, frames, message):
    with pytest.raises(ValueError, match=message):
        make_pipeline(PatchCodec(CHANNELS))(np.zeros(shape, np.uint8), random_cameras(2, 3, frames, batch=1))


@torch.no_grad()
def test_codec_is_causal_and_keeps_what_it_was_fitted_on():
    def videos(count):
        coarse = torch.rand(count, 3, 1, 4, 6) * 2 - 1
        return torch.nn.functional.interpolate(coarse, (9, 32, 48), mode="trilinear")

    torch.manual_seed(0)
    training, video = videos(40), videos(1)
    codec = PatchCodec.fit(lambda: [training], channels=16, patch=8, latent_scale=0.5)
    latents = codec.encode(video).latent_dist.mode()
    assert latents.shape == (1, 16, 3, 4, 6)
    assert_close(codec.encode(video[:, :, :1]).latent_dist.mode(), latents[:, :, :1])
    assert (codec.decode(latents).sample - video).std() < 0.05 * video.std()
    scaled = codec.encode(training).latent_dist.mode() * codec.config.scaling_factor
    assert scaled.square().mean().sqrt().item() == pytest.approx(0.5, rel=0.01)
