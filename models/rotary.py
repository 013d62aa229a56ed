"""RoPE over time, height and width, in the order of a rig's tokens."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

Rotary = Float[Tensor, "#rig token 1 pair 2"]  # cosines and sines


def rotary_embedding(
    times: Float[Tensor, "#batch time"],
    rows: Float[Tensor, " row"],
    columns: Float[Tensor, "#vehicle view column"],
    rigs: tuple[int, int],
    axes: Sequence[int],
    theta: float,
) -> Rotary:
    """`rigs` is the number of samples and of vehicles. `axes` shares a head's channels among time, row and column."""

    def turns(places: Tensor, channels: int) -> Tensor:
        # In float64, as a long drive's frame numbers would lose their fractions of a turn.
        exponents = torch.arange(0, channels, 2, dtype=torch.float64, device=places.device) / channels
        angles = places.double()[..., None] / theta**exponents
        return torch.stack([angles.cos(), angles.sin()], dim=-1).float()

    # Each on the axes sample, vehicle, time, view, row, column.
    parts = (
        turns(times[:, None, :, None, None, None], axes[0]),
        turns(rows[:, None], axes[1]),
        turns(columns[:, None, :, None, :], axes[2]),
    )
    grid = (*rigs, times.shape[1], columns.shape[1], len(rows), columns.shape[2])
    joined = torch.cat([part.expand(*grid, -1, -1) for part in parts], dim=-2)
    return joined.flatten(2, 5).flatten(0, 1)[:, :, None]


def rotate(features: Float[Tensor, "rig token head channel"], rotary: Rotary) -> Tensor:
    pairs = features.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler fuses real arithmetic, and has no kernels for complex numbers
        real, imaginary = pairs.unbind(-1)
        cos, sin = rotary.unbind(-1)
        turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotary))
    return turned.flatten(-2).to(features.dtype)
