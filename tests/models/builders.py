import numpy as np
import torch
from diffusers import HunyuanVideo15Transformer3DModel, WanTransformer3DModel
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from codrive.models import Cameras, CoDriveTransformer

CHANNELS = 4


def stock_model(**changes):
    torch.manual_seed(0)
    config = {
        "in_channels": 2 * CHANNELS + 1,
        "out_channels": CHANNELS,
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "num_layers": 4,
        "num_refiner_layers": 1,
        "text_embed_dim": 12,
        "text_embed_2_dim": 6,
        "image_embed_dim": 5,
        "rope_axes_dim": (4, 6, 6),
    }
    return HunyuanVideo15Transformer3DModel(**config | changes).eval()


def stock_wan(**changes):
    torch.manual_seed(0)
    config = {
        "in_channels": CHANNELS,
        "out_channels": CHANNELS,
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "num_layers": 4,
        "ffn_dim": 48,
        "text_dim": 12,
        "freq_dim": 16,
    }
    model = WanTransformer3DModel(**config | changes).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:  # they start at one and zero, where leaving a norm's weights out would not show
            weight.data += 0.2 * torch.randn_like(weight)
    return model


STOCK = {"hunyuan": stock_model, "wan": stock_wan}


def model_with_cameras(family="hunyuan", **options):
    """With random weights in the camera branch: while it is zero, most properties hold trivially."""
    model = CoDriveTransformer.from_backbone(STOCK[family](), translation_scale=10, **options)
    for name, weight in model.named_parameters():
        if "to_camera_out" in name:
            torch.nn.init.normal_(weight, std=0.3)
    return model


def stock_inputs(images=1, frames=3, height=2, width=4, seed=0, family="hunyuan"):
    """`height` and `width` count a view's tokens."""
    torch.manual_seed(seed)
    if family == "wan":
        return {
            "hidden_states": torch.randn(2, CHANNELS, frames, 2 * height, 2 * images * width),
            "timestep": torch.tensor([250.0, 900.0]),
            "encoder_hidden_states": torch.randn(2, 7, 12),
        }
    return {
        "hidden_states": torch.randn(2, 2 * CHANNELS + 1, frames, height, images * width),
        "timestep": torch.tensor([250.0, 900.0]),
        "encoder_hidden_states": torch.randn(2, 7, 12),
        "encoder_attention_mask": torch.tensor([[1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0, 0]]),
        "encoder_hidden_states_2": torch.randn(2, 4, 6),
        "encoder_attention_mask_2": torch.tensor([[0, 0, 0, 0], [1, 1, 0, 0]]),
        "image_embeds": torch.randn(2, 3, 5),
    }


def random_rigid(random, *shape, metres=10.0):
    matrices = np.tile(np.eye(4), (*shape, 1, 1))
    matrices[..., :3, :3] = (
        Rotation.from_quat(random.normal(size=(int(np.prod(shape)), 4))).as_matrix().reshape(*shape, 3, 3)
    )
    matrices[..., :3, 3] = random.uniform(-metres, metres, (*shape, 3))
    return torch.from_numpy(matrices)


def rigid_transforms(metres):
    return st.integers(0, 2**32).map(lambda seed: random_rigid(np.random.default_rng(seed), 1, metres=metres)[0])


def random_cameras(vehicles, views, frames=3, batch=2, seed=0):
    random = np.random.default_rng(seed)
    intrinsics = np.tile([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]], (batch, vehicles, views, 1, 1))
    intrinsics[..., [0, 1], [0, 1]] = random.uniform(0.5, 1.5, (batch, vehicles, views, 2))
    return Cameras(random_rigid(random, batch, frames, vehicles, views), torch.from_numpy(intrinsics))
