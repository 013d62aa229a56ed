"""How things have moved since the first frame, as a token states it.

`train.recipe.motion_weight` teaches any model these numbers. The small generator also moves its first frames by them.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.sizes import TIME_STRIDE

# For each of a latent frame's video frames: the way to where the token's street was in the first frame, the same for
# the other camera vehicle, how near the token is to that vehicle, and on which side of it.
OF_FRAME = (2, 2, 1, 1)
OF_CAMERA = 5  # the first camera's place and heading, and the other vehicle's place, as this camera sees them
FRAME_CHANNELS = TIME_STRIDE * sum(OF_FRAME)
MOTION_CHANNELS = FRAME_CHANNELS + OF_CAMERA
UNIT = 0.25  # of an image's side

type Motion = Float[Tensor, "rig time token motion"]
type Images = Float[Tensor, "image channel height width"]


def cell_centres(rows: int, columns: int, device: torch.device | None = None) -> Float[Tensor, "xy row column"]:
    """From 0 to 1."""
    axes = [(torch.arange(size, device=device) + 0.5) / size for size in (columns, rows)]
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))


def enlarged(maps: Images, size: tuple[int, int]) -> Images:
    """Bilinearly, with each slope continued to the image's edge, where the street moves fastest."""
    rows = _interpolation(maps.shape[2], size[0])
    columns = _interpolation(maps.shape[3], size[1])
    return rows.to(maps) @ maps @ columns.to(maps).T


def _interpolation(cells: int, pixels: int) -> Float[Tensor, "pixel cell"]:
    if cells == 1:
        return torch.ones(pixels, 1)
    places = (torch.arange(pixels) + 0.5) * cells / pixels - 0.5
    before = places.floor().clamp(0, cells - 2).long()
    share = (places - before)[:, None]
    return (1 - share) * F.one_hot(before, cells) + share * F.one_hot(before + 1, cells)


def moved(frames: Images, ways: Float[Tensor, "image xy height width"]) -> tuple[Images, Images]:
    """Each pixel's colour from the end of its way, and how well that lies within the frame."""
    places = 2 * (cell_centres(frames.shape[2], frames.shape[3], frames.device) + UNIT * ways) - 1
    colours = F.grid_sample(frames, places.movedim(1, -1), padding_mode="border", align_corners=False)
    outside = (torch.maximum(*places.detach().abs().split(1, dim=1)) - 0.97).clamp(min=0)
    return colours, (-4 * outside).exp()
