"""What a pretrained backbone has learned, and a small one has no time to."""

from typing import TypeVar, cast

import torch
from jaxtyping import Float
from torch import Tensor, nn

WAVES = 4
Module = TypeVar("Module", bound=nn.Module)


def zeroed[Module: nn.Module](module: Module) -> Module:
    for weight in module.parameters():
        nn.init.zeros_(weight)
    return module


def position_waves(height: int, width: int, like: Tensor) -> Float[Tensor, "token wave"]:
    axes = [(torch.arange(size, device=like.device) + 0.5) / size for size in (height, width)]
    angles = torch.cartesian_prod(*axes)[..., None] * torch.pi * torch.arange(1, WAVES + 1, device=like.device)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1).to(like.dtype)


class ScratchAids(nn.Module):
    """Absolute positions, and scaling that leaves the network only the clean latent to predict."""

    scale: Tensor  # the latents' root mean square

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.position = nn.Linear(4 * WAVES, width, bias=False)
        # The codec's components come in order of variance.
        self.log_spread = nn.Parameter(-0.3 * torch.arange(1, channels + 1).log())
        self.trust = nn.Parameter(torch.full((channels,), 0.7))
        self.register_buffer("scale", torch.ones(()))

    def normalised(self, inputs: list[Tensor], timestep: Float[Tensor, " batch"]) -> list[Tensor]:
        """Bring the model's input and the reprojection, if there is one, to unit size. Masks stay as they are."""
        channels = len(self.trust)
        t = (timestep / 1000).view(len(timestep), 1, -1, 1, 1)
        noisy, first, mask = inputs[0].split([channels, channels, 1], dim=1)
        noisy = noisy / (t**2 + ((1 - t) * self.scale) ** 2).sqrt()
        rest = [torch.cat([extra[:, :channels] / self.scale, extra[:, channels:]], dim=1) for extra in inputs[1:]]
        return [torch.cat([noisy, first / self.scale, mask], dim=1), *rest]

    def add_positions(self, video: Float[Tensor, "rig token width"], height: int, width: int) -> Tensor:
        """Tell each token where in its image it is: motion depends on that, and RoPE is only relative."""
        positions = self.position(position_waves(height, width, video))
        return cast(Tensor, (video.unflatten(1, (-1, height * width)) + positions).flatten(1, 2))

    def velocity(self, output: Tensor, model_input: Tensor, reprojected: Tensor | None, timestep: Tensor) -> Tensor:
        """The exact velocity if each channel is Gaussian around the network's guess, with a learned spread."""
        channels = len(self.trust)
        t = (timestep / 1000).view(len(timestep), 1, -1, 1, 1)
        noisy, first, is_first = model_input.split([channels, channels, 1], dim=1)
        guess = self.scale * output
        if reprojected is not None:
            guess = guess + self.trust.view(-1, 1, 1, 1) * reprojected[:, :channels]
        guess = torch.where(is_first > 0, first, guess)
        variance = (self.scale * self.log_spread.exp().view(-1, 1, 1, 1)) ** 2 * (1 - is_first)
        gain = (t - (1 - t) * variance) / (t**2 + (1 - t) ** 2 * variance).clamp(min=1e-12)
        return cast(Tensor, gain * (noisy - (1 - t) * guess) - guess)
