"""Adapters to other people's models, on the real classes where those install."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.depth import transformers_depth
from codrive.pipeline.evaluate.detection import transformers_detector
from codrive.pipeline.evaluate.frechet import load_extractor
from codrive.pipeline.generate.baselines import poses_at
from codrive.pipeline.params.evaluation import VideoFeatures
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.stages import generate


def save_depth_model(folder, kind):
    backbone = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=8,
        neck_hidden_sizes=[4] * 4,
        fusion_hidden_size=4,
        depth_estimation_type=kind,
        max_depth=80,
    )
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(folder)
    transformers.DPTImageProcessor(size={"height": 28, "width": 28}).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def test_a_transformers_depth_model_gives_metres_or_is_refused(tmp_path):
    depth, _ = transformers_depth(save_depth_model(tmp_path / "metric", "metric"), "cpu")(
        np.zeros((2, 24, 40, 3), np.uint8)
    )
    # An untrained head sits at the middle of its range.
    assert depth == pytest.approx(np.full((2, 24, 40), 40), abs=1)
    with pytest.raises(UserError, match="relative depth"):
        transformers_depth(save_depth_model(tmp_path / "relative", "relative"), "cpu")


@pytest.mark.slow
@torch.no_grad()
def test_a_real_detector_finds_the_cars_in_a_dash_camera_frame(samples):
    import av

    with av.open(next((samples / "dashcam").glob("*.mp4"))) as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24")
    (boxes,) = transformers_detector("facebook/detr-resnet-50", "cpu")(frame[None])
    cars = boxes[(boxes[:, 4] > 0.9) & (boxes[:, 5] == 1)]
    assert len(cars) >= 2
    assert (np.abs(cars[:, 3] - 330) < 80).all()  # they stand near the horizon


class LikeI3D(torch.nn.Module):
    """Has the published file's signature, and reports what it was given."""

    def forward(self, x: torch.Tensor, rescale: bool = True, resize: bool = True, return_features: bool = False):
        return torch.cat([torch.tensor(x.shape).float(), x.min()[None], x.max()[None]])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_i3d_gets_the_standard_input_and_loads_only_a_known_file(tmp_path):
    torch.jit._script.script(LikeI3D()).save(path := tmp_path / "i3d.pt")
    with pytest.raises(UserError, match="SHA-256"):
        load_extractor("fvd", VideoFeatures(kind="i3d", model=str(path)), "cpu")
    trusted = VideoFeatures(kind="i3d", model=str(path), sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    videos = torch.zeros(2, 12, 3, 24, 40, dtype=torch.uint8)
    videos[:, 0] = 255
    assert load_extractor("fvd", trusted, "cpu")(videos).tolist() == [pytest.approx([1, 3, 12, 224, 224, -1, 1])] * 2


def test_poses_are_resampled_for_a_baselines_rate():
    poses = np.tile(np.eye(4), (3, 1, 1))
    poses[:, 2, 3] = [5, 6, 8]
    assert poses_at(poses, np.array([0, 0.05, 0.15, 0.3]))[:, 2, 3].tolist() == pytest.approx([0, 0.5, 2, 3])


def test_a_diffusers_pipeline_runs_as_a_baseline_at_its_own_size_and_rate(workspace):
    import diffusers

    text = transformers.UMT5Config(vocab_size=384, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    diffusers.WanImageToVideoPipeline(
        tokenizer=transformers.ByT5Tokenizer(),
        text_encoder=transformers.UMT5EncoderModel(text),
        vae=diffusers.AutoencoderKLWan(base_dim=2, z_dim=16, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=diffusers.WanTransformer3DModel(
            num_attention_heads=1, attention_head_dim=12, in_channels=36, text_dim=8, ffn_dim=8, num_layers=1
        ),
    ).save_pretrained("wan")
    options = {"num_inference_steps": 1, "guidance_scale": 1, "max_sequence_length": 8}
    workspace.set(f"baselines.wan={{model: wan, height: 16, width: 32, rate: 16, options: {options}}}")
    generate.run(Context(workspace.params, "baselines", workspace.root / "state", "code"))
    videos = [clip.frames() for clip in read_clips(Path("outputs/baselines/wan"))]
    assert [video.shape for video in videos] == [(2, 3, 9, 32, 48, 3)] * 2
    assert videos[0].std() > 1
    assert json.loads(Path("outputs/baselines/wan/method.json").read_text()) == {"cameras": False}
