"""Two things that a pretrained backbone has learned, and that a small one has no time to."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

WAVES = 4


class ScratchAids(nn.Module):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.position = nn.Linear(4 * WAVES, width, bias=False)
        self.log_spread = nn.Parameter(torch.zeros(channels))

    def add_positions(self, video: Float[Tensor, "rig token width"], height: int, width: int) -> Tensor:
        """Tell each token where in its image it is: motion depends on that, and RoPE is only relative."""
        axes = [(torch.arange(size, device=video.device) + 0.5) / size for size in (height, width)]
        angles = torch.cartesian_prod(*axes)[..., None] * torch.pi * torch.arange(1, WAVES + 1, device=video.device)
        features = torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1)
        return (video.unflatten(1, (-1, height * width)) + self.position(features.to(video.dtype))).flatten(1, 2)

    def velocity(self, output: Tensor, model_input: Tensor, timestep: Float[Tensor, " batch"]) -> Tensor:
        """The exact velocity if each channel is Gaussian around the network's output, with a learned spread.

        The network then only has to say what the clean latent is likely to be, not to carry the noise through.
        """
        noisy = model_input[:, : output.shape[1]]
        t = (timestep / 1000).view(-1, 1, 1, 1, 1)
        variance = (2 * self.log_spread).exp().view(-1, 1, 1, 1)
        gain = (t - (1 - t) * variance) / (t**2 + (1 - t) ** 2 * variance)
        return gain * (noisy - (1 - t) * output) - output
