"""Random inputs of the real widths."""

import torch

from benchmarks.measure import DEVICE


def stock_inputs(frames: int, height: int, width: int) -> dict[str, torch.Tensor]:
    """As diffusers' image-to-video pipeline passes them: text padded to 1,000 tokens, 256 unused glyph tokens."""
    tensors = {
        "hidden_states": torch.randn(1, 65, frames, height, width),
        "timestep": torch.tensor([500.0]),
        "encoder_hidden_states": torch.randn(1, 1000, 3584),
        "encoder_attention_mask": (torch.arange(1000) < 100)[None].long(),
        "encoder_hidden_states_2": torch.zeros(1, 256, 1472),
        "encoder_attention_mask_2": torch.zeros(1, 256).long(),
        "image_embeds": torch.randn(1, 729, 1152),
    }
    return {name: tensor.to(DEVICE) for name, tensor in tensors.items()}
