"""Random inputs of the real widths."""

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from benchmarks.measure import DEVICE
from codrive.models import Cameras

CAPTION_TOKENS = 100


def stock_inputs(frames: int, height: int, width: int) -> dict[str, Tensor]:
    """As diffusers' HunyuanVideo-1.5 pipeline passes them: text padded to 1,000 tokens, 256 unused glyph tokens."""
    tensors = {
        "hidden_states": torch.randn(1, 65, frames, height, width),
        "timestep": torch.tensor([500.0]),
        "encoder_hidden_states": torch.randn(1, 1000, 3584),
        "encoder_attention_mask": (torch.arange(1000) < CAPTION_TOKENS)[None].long(),
        "encoder_hidden_states_2": torch.zeros(1, 256, 1472),
        "encoder_attention_mask_2": torch.zeros(1, 256).long(),
        "image_embeds": torch.randn(1, 729, 1152),
    }
    return {name: tensor.to(DEVICE) for name, tensor in tensors.items()}


def trimmed(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The same without padding, but for the one glyph token that the stock model needs."""
    lengths = {"encoder_hidden_states": CAPTION_TOKENS, "encoder_attention_mask": CAPTION_TOKENS}
    lengths |= {"encoder_hidden_states_2": 1, "encoder_attention_mask_2": 1}
    return inputs | {name: inputs[name][:, :length] for name, length in lengths.items()}


def wan_inputs(frames: int, height: int, width: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Ours, with a timestep for each frame, and those of diffusers' pipeline, with one for each token."""
    timestep = torch.full((1, frames), 500.0, device=DEVICE)
    timestep[:, 0] = 0
    text = torch.randn(1, 512, 4096, device=DEVICE)
    text[:, CAPTION_TOKENS:] = 0
    latents = torch.randn(1, 48, frames, 2 * height, 2 * width, device=DEVICE)
    ours = {"hidden_states": latents, "timestep": timestep, "encoder_hidden_states": text}
    return ours, ours | {"timestep": timestep.repeat_interleave(height * width, dim=1)}


def inputs_for(family: str, frames: int, height: int, width: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Our arguments and the stock model's, for a wide latent of this many tokens."""
    if family == "wan":
        return wan_inputs(frames, height, width)
    inputs = stock_inputs(frames, height, width)
    return inputs, inputs


def scattered_cameras(frames: int, vehicles: int, views: int) -> Cameras:
    poses = torch.eye(4, dtype=torch.float64).repeat(1, frames, vehicles, views, 1, 1)
    rotations = Rotation.random(frames * vehicles * views, 0).as_matrix()
    poses[..., :3, :3] = torch.tensor(rotations).view(1, frames, vehicles, views, 3, 3)
    poses[..., :3, 3] = 10 * torch.randn(1, frames, vehicles, views, 3)
    return Cameras(poses, torch.eye(3, dtype=torch.float64).repeat(1, vehicles, views, 1, 1))
