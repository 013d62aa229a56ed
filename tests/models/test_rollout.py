from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from codrive.models import Cameras, CoDrivePipeline, CoDriveTransformer, PatchCodec
from codrive.models.codec import PixelCodec
from codrive.models.controls import Boxes, Controls
from codrive.models.depth import DepthNet
from codrive.models.memory import KEYFRAMES, Memory
from codrive.models.paints import PAINTS
from codrive.models.reprojection import box_masks, reproject
from codrive.models.sizes import frames_of
from codrive.models.world_noise import WorldNoise
from tests.models.builders import CHANNELS, model_with_cameras
from tests.models.test_pipeline import make_pipeline

HEIGHT = 16
WIDTH = 32
LOOKING_ALONG_X = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def driving(metres, lanes=(0.0,), origin=0.0):
    """A camera for each lane, at these distances along x."""
    poses = np.tile(np.eye(4), (len(metres), len(lanes), 1, 1, 1))
    poses[..., :3, :3] = LOOKING_ALONG_X
    poses[..., 0, 3] = np.reshape(metres, (-1, 1, 1))
    poses[..., 1, 3] = np.reshape(lanes, (-1, 1))
    poses[..., 2, 3] = 1.6
    poses[..., :2, 3] += origin
    lens = [[WIDTH, 0, WIDTH / 2], [0, WIDTH, HEIGHT / 2], [0, 0, 1]]
    return Cameras.from_pixels(poses, np.tile(lens, (len(lanes), 1, 1, 1)), HEIGHT, WIDTH)


def parked(frames, x=12.0, y=0.0, colour=(1.0, 0.0, 0.0)):
    poses = torch.tensor([x, y, 0, 0], dtype=torch.float64).expand(frames, 1, 4)
    present = torch.ones(frames, 1, dtype=torch.bool)
    return Boxes(poses, torch.tensor([[4.0, 2, 1.5]]), torch.tensor([0]), torch.tensor([colour]), present)


def pictures(count):
    return np.random.default_rng(0).integers(0, 256, (count, 1, HEIGHT, WIDTH, 3), dtype=np.uint8)


def causal_pipeline(family):
    torch.manual_seed(0)
    options = {"reprojection": True, "actors": True, "causal": True}
    if family == "pixel":
        sizes = {"heads": 2, "head_width": 16, "blocks": 2, "mlp_ratio": 2, "head_channels": 4}
        backbone = sizes | {"text_width": 12, "latent_scale": 2.0}
        model = CoDriveTransformer(backbone, family="pixel", **options).eval()
    else:
        model = model_with_cameras(family, **options)
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.05)
    text = make_pipeline(PatchCodec(CHANNELS))
    codec = PixelCodec(scaling_factor=2.0) if family == "pixel" else PatchCodec(CHANNELS)
    scheduler = FlowMatchEulerDiscreteScheduler()
    depth = DepthNet(HEIGHT, WIDTH, 2).eval()
    pipeline = CoDrivePipeline(
        codec, text.text_encoder, text.tokenizer, scheduler, model, depth, steps=2, guidance=1.5, actors=True
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="module", params=["pixel", "hunyuan", "wan"])
def pipeline(request):
    return causal_pipeline(request.param)


def test_a_rollout_gives_the_frames_of_one_call_and_none_depends_on_a_later_step(pipeline):
    lanes = (0.0, 3.0)
    metres = np.arange(11.0)
    whole = pipeline(pictures(2), driving(metres, lanes), "street", generator=torch.Generator().manual_seed(3))
    rollout = pipeline.start(pictures(2), driving([0], lanes), "street", seed=3)
    steps = [rollout.step(driving(metres[start : start + 4], lanes)) for start in (1, 5, 9)]
    assert np.array_equal(np.concatenate(steps, axis=2), whole[:, :, 1:])

    metres[5:] = 4
    braking = pipeline(pictures(2), driving(metres, lanes), "street", generator=torch.Generator().manual_seed(3))
    assert np.array_equal(braking[:, :, :5], whole[:, :, :5])
    assert not np.array_equal(braking[:, :, 5:], whole[:, :, 5:])


def test_a_copy_tries_another_future_and_leaves_the_first_alone(pipeline):
    rollout = pipeline.start(pictures(1), driving([0]), seed=1)
    rollout.step(driving([1, 2, 3, 4]))
    same, other = rollout.copy(), rollout.copy()
    stopped = other.step(driving([4, 4, 4, 4]))
    onward = rollout.step(driving([5, 6, 7, 8]))
    assert np.array_equal(same.step(driving([5, 6, 7, 8])), onward)
    assert not np.array_equal(stopped, onward)


def test_cached_and_uncached_steps_agree(pipeline):
    rollout = pipeline.start(pictures(2), driving([0], (0, 3)), "street")
    conditions, _ = rollout.conditions(Controls(driving([1, 2, 3, 4], (0, 3))))
    cached, uncached = (
        pipeline.sample(conditions, 2, 3, generator=torch.Generator().manual_seed(0), cached=cached)
        for cached in (True, False)
    )
    assert_close(cached, uncached, atol=1e-4, rtol=0)


def test_an_actor_changes_the_video_and_one_that_is_absent_does_not(pipeline):
    def video(actors):
        return pipeline(pictures(1), driving(range(5)), generator=torch.Generator().manual_seed(0), actors=actors)

    absent = replace(parked(5), present=torch.zeros(5, 1, dtype=torch.bool))
    assert np.array_equal(video(absent), video(None))
    assert not np.array_equal(video(parked(5)), video(None))
    assert not np.array_equal(video(parked(5)), video(parked(5, colour=(0.0, 0.0, 1.0))))


@pytest.mark.parametrize(
    ("cameras", "actors", "message"),
    [
        (driving(range(5)), None, "1 to 4 poses"),
        (driving([1], (0, 3)), None, "one scene"),
        (driving([np.nan]), None, "NaN"),
        (driving([1]), parked(1), "started with 0 actors"),
    ],
)
def test_a_wrong_step_is_explained(cameras, actors, message):
    with pytest.raises(ValueError, match=message):
        causal_pipeline("pixel").start(pictures(1), driving([0])).step(cameras, actors)


def seen_from(cameras, colours):
    """A memory of plain pictures of a wall 20 m ahead."""
    frames = torch.tensor(colours).view(-1, 1, 1, 1).expand(-1, 3, HEIGHT, WIDTH)
    return Memory.of(frames, torch.full_like(frames[:, 0], 20.0), Controls(cameras))


def test_the_memory_is_bounded_and_a_standing_vehicle_forgets_nothing():
    memory = seen_from(driving([0]), [0.0])
    for metres in range(5, 500, 5):
        memory = memory.with_latest(seen_from(driving([metres]), [0.0]))
    assert len(memory.camera) == KEYFRAMES + 1
    for _ in range(2 * KEYFRAMES):
        memory = memory.with_latest(seen_from(driving([495]), [0.0]))
    assert memory.viewpoints.eyes[:, 0].min() < 495 - 5 * (KEYFRAMES - 2)


def test_a_vehicle_finds_what_only_another_has_seen():
    """A passes the origin, which it sees as bright. B, on a dark road far off, arrives there later."""
    memory = seen_from(driving([0], (0, 300)), [0.8, -0.8])
    for metres in range(10, 100, 10):
        memory = memory.with_latest(seen_from(driving([metres], (0, 300)), [0.0, -0.8]))
    arrived = reproject(memory, Controls(driving([0], (600, 0))), most_sources=3)
    upper_half = arrived.video[1, 0, :, 0, : HEIGHT // 2]
    assert upper_half.mean().item() == pytest.approx(0.8, abs=0.05)


@given(st.floats(9, 30), st.floats(-2, 2), st.sampled_from([0, 5e6]))
def test_a_box_is_drawn_where_its_near_face_projects(x, y, origin):
    controls = Controls(driving([0], origin=origin), parked(1, x + origin, y + origin))
    mask = box_masks(controls, 20 * HEIGHT, 20 * WIDTH)[0, 0, 0]
    lowest_row = mask.any(dim=1).nonzero().max().item()
    columns = mask[lowest_row - 1].nonzero()[:, 0] / 20
    focal_over_depth = WIDTH / (x - 2)
    assert (lowest_row + 1) / 20 == pytest.approx(min(HEIGHT / 2 + 1.6 * focal_over_depth, HEIGHT), abs=0.1)
    edges = np.clip(WIDTH / 2 - (y + np.array([1, -1])) * focal_over_depth, 0, WIDTH)
    assert [columns.min().item(), columns.max().item()] == pytest.approx(edges, abs=0.3)


@given(st.sets(st.integers(1, 4), min_size=1))
def test_the_pixel_codec_loses_nothing_and_encodes_each_latent_frame_apart(later):
    codec = PixelCodec()
    video = torch.arange(3 * 17 * 4.0).view(1, 3, 17, 2, 2)
    latents = codec.encode(video).latent_dist.mode()
    assert torch.equal(codec.decode(latents).sample, video)
    times = [0, *sorted(later)]
    assert torch.equal(codec.encode(video[:, :, frames_of(times)]).latent_dist.mode(), latents[:, :, times])


@pytest.mark.parametrize(
    ("prompt", "given", "expected"),
    [
        ("Clear noon, Red sedan and blue van", None, PAINTS["red"]),
        ("red sedan and blue van", [[0, 1.0, 0], [np.nan] * 3], (0, 255, 0)),
        ("red sedan and blue van", [[np.nan] * 3, [0, 1.0, 0]], PAINTS["red"]),
        ("a red car is parked by a blue house", None, None),
    ],
)
def test_a_vehicle_that_no_frame_shows_gets_its_told_colour_and_one_that_is_seen_keeps_its_own(prompt, given, expected):
    """The first vehicle is behind the second, and so is never seen."""
    cameras = driving([0], (0, 0))
    cameras.world_from_camera[0, 0, 1, :, 0, 3] = 6
    pipeline = causal_pipeline("pixel")
    plain = pipeline.start(pictures(2), cameras).memory.paint_sums
    colours = given and torch.tensor(given)
    told = pipeline.start(pictures(2), cameras, prompt, vehicle_colours=colours).memory.paint_sums
    assert plain[0, 3] == 0 < plain[1, 3]
    assert torch.equal(told[1], plain[1])
    assert_close(told[0], plain[0] if expected is None else torch.tensor([*expected, 255]) / 127.5 - 1)


def test_the_worlds_noise_stays_with_the_street_and_follows_the_seed():
    """Two cameras, side by side, see a wall 20 m ahead. Their pictures of it are four pixels apart."""
    controls = Controls(driving([0], (0, 4 * 20 / WIDTH), origin=5e6))
    reprojection = reproject(seen_from(controls.cameras, [0.0, 0.0]), controls, boxes=False)

    def wall(seed):
        noise = WorldNoise.drawn(controls.cameras.world_from_camera[0, 0, 0, 0], torch.Generator().manual_seed(seed))
        return noise.seen_in(reprojection, controls)[:, 0, :, 0, : HEIGHT // 2 - 2]

    right, left = wall(0)
    assert right.std() > 0.5
    assert_close(left[..., 6:-2], right[..., 2:-6], atol=0.05, rtol=0)
    assert (wall(1)[0] - right).abs().mean() > 0.5
