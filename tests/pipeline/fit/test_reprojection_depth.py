import numpy as np
import pytest
import torch
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.fit.reprojection_depth import PosedVideos
from codrive.pipeline.model_io.latents import clip_controls
from codrive.pipeline.model_io.loading import load_pipeline


def test_the_photometric_loss_is_lowest_at_the_true_depth():
    """A wall 10 m ahead, filmed while sliding sideways, moves by a known number of pixels."""
    torch.manual_seed(0)
    wall = torch.nn.functional.interpolate(torch.randn(1, 3, 6, 16), (24, 64), mode="bicubic")[0]
    images = torch.stack([wall[:, :, start : start + 40] for start in (12, 8, 16)])
    poses = torch.eye(4).repeat(3, 1, 1)
    poses[:, 0, 3] = torch.tensor([0, -1, 1])  # 4 pixels, at a focal length of 40
    lens = torch.tensor([[1, 0, 0.5], [0, 40 / 24, 0.5], [0, 0, 1]])
    videos = PosedVideos(images[None], poses[None], lens[None])
    losses = {
        metres: videos.photometric_loss(torch.full((1, 24, 40), metres)) for metres in (5.0, 8.0, 10.0, 13.0, 30.0)
    }
    assert min(losses, key=losses.get) == 10
    assert losses[10] < 0.2 * losses[13]


def depth_anything(folder, kind):
    backbone = Dinov2Config(
        hidden_size=8,
        num_attention_heads=1,
        num_hidden_layers=4,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 8, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 4, "head_hidden_size": 4}
    config = DepthAnythingConfig(backbone_config=backbone, depth_estimation_type=kind, max_depth=80, **sizes)
    DepthAnythingForDepthEstimation(config).save_pretrained(folder)
    return folder


def test_a_pretrained_metric_model_takes_the_small_networks_place(workspace, tmp_path):
    workspace.set(f"encoders.depth_model={depth_anything(tmp_path / 'metric', 'metric')}")
    workspace.stage("fit", "encoders")
    pipeline = load_pipeline(layout.ENCODERS, "cpu")
    controls = clip_controls(next(read_clips(layout.BENCHMARK))).during([0])
    memory = pipeline.remember(torch.zeros(2, 3, 3, 1, 32, 48), controls)
    assert isinstance(pipeline.depth, DepthAnythingForDepthEstimation)
    assert np.allclose(memory.layers[:, 3].exp(), 40, atol=2)  # an untrained sigmoid, times the greatest depth

    workspace.set(f"encoders.depth_model={depth_anything(tmp_path / 'relative', 'relative')}")
    with pytest.raises(UserError, match="gives metres"):
        workspace.stage("fit", "encoders")
