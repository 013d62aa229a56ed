"""Which vehicles can see the same ground, and so have something to say to each other."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float64
from torch import Tensor

CELLS = 10  # of the ground's grid, along a camera's reach


def sharing_ground(
    world_from_camera: Float64[Tensor, "time vehicle view 4 4"],
    intrinsics: Float64[Tensor, "vehicle view 3 3"],
    reach: float,
) -> Bool[Tensor, "vehicle vehicle"]:
    """Whether some cell of ground is within `reach` metres of depth in a view of each, at any two times.

    The world's z is up. Buildings are not known, so nothing is hidden.
    """
    columns = torch.linspace(0, 1, 4 * CELLS + 1).to(intrinsics)
    middle_row = F.pad(columns[None], (0, 0, 0, 2), value=1.0) * columns.new_tensor([[1], [0.5], [1]])
    directions = world_from_camera[..., :2, :3] @ torch.linalg.inv(intrinsics) @ middle_row
    depths = torch.linspace(0, reach, 2 * CELLS + 1).to(intrinsics)
    starts = world_from_camera[..., :2, 3] - world_from_camera[0, 0, 0, :2, 3]
    x, y = ((starts[..., None, None] + directions[..., None] * depths) * CELLS / reach).floor().long().unbind(3)
    cells, numbers = torch.unique((x * 2**32 + y).transpose(0, 1).flatten(1), return_inverse=True)
    covered = torch.zeros(len(numbers), len(cells), device=cells.device).scatter_(1, numbers, 1.0)
    return covered @ covered.T > 0
