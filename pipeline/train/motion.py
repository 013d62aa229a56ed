"""The targets of `motion_weight`: how the street and the nearest other camera vehicle have moved in each picture.

They follow from the poses alone, and are never an input. A model can learn them only through its camera branch.
"""

from dataclasses import dataclass
from typing import Self

import torch
from einops import rearrange, repeat
from jaxtyping import Float
from torch import Tensor

from codrive.models.cameras import Cameras, invert_rigid
from codrive.models.controls import CAMERAS_ABOVE_FLOOR
from codrive.models.motion import UNIT, Motion, cell_centres
from codrive.models.sizes import TIME_STRIDE

# Metres. The street is taken to be a road between two walls, which run along the way that a camera has come.
WALLS = 11.0
FARTHEST = 60.0
NEAREST = 2.0
VEHICLE_RADIUS = 1.3
MARGIN = 0.3  # of an image's side; a way ends at most this far outside the first frame
VEHICLE_WEIGHT = 8.0
SMOOTH = 0.05  # errors below this count by their square

type Poses = Float[Tensor, "batch time vehicle view 4 4"]
type Maps = Float[Tensor, "batch time vehicle view channel token"]


@dataclass(frozen=True)
class MotionTargets:
    values: Motion
    weights: Motion

    @classmethod
    def of(cls, cameras: Cameras, rows: int, columns: int) -> Self:
        """`cameras` are those of the first frame, and then of each later latent frame's video frames."""
        poses = cameras.world_from_camera.clone()
        poses[..., :3, 3] -= cameras.world_from_camera[:, :1, :1, :1, :3, 3]  # map coordinates would not fit float32
        poses = poses.float()
        lenses = cameras.intrinsics[:, None].float()
        tokens = cell_centres(rows, columns).flatten(1)

        street = _street_ways(poses, lenses, tokens)
        other = _nearest_other(poses)
        vehicle, vehicle_weights = _vehicle_maps(other, lenses, tokens, torch.tensor([[1 / columns], [1 / rows]]))
        first = invert_rigid(poses[:, 1:]) @ poses[:, :1]
        # Scaled to about 1.
        of_camera = torch.cat([first[..., [0, 2], 3] / 7, 3 * first[..., :1, 2], other[:, 1:, ..., [0, 2], 0] / 15], -1)
        of_camera = of_camera[:, TIME_STRIDE - 1 :: TIME_STRIDE]
        of_camera = repeat(of_camera, "b t n m c -> (b n) t (m token) c", token=rows * columns)

        fold = "b (t f) n m c token -> (b n) t (m token) (f c)"
        values = rearrange(torch.cat([street, vehicle], dim=-2), fold, f=TIME_STRIDE)
        weights = rearrange(torch.cat([torch.ones_like(street), vehicle_weights], dim=-2), fold, f=TIME_STRIDE)
        return cls(torch.cat([values, of_camera], dim=-1), torch.cat([weights, torch.ones_like(of_camera)], dim=-1))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.values.to(device), self.weights.to(device))

    def costs(self, motion: Motion) -> Motion:
        """`motion` may begin with the first frame's, which has no target."""
        error = motion[:, -self.values.shape[1] :] - self.values
        return self.weights * ((error.square() + SMOOTH**2).sqrt() - SMOOTH)


def _ways(tokens: Float[Tensor, "xy token"], in_first_frame: Maps) -> Maps:
    return (in_first_frame.clamp(-MARGIN, 1 + MARGIN) - tokens) / UNIT


def _street_ways(poses: Poses, lenses: Tensor, tokens: Float[Tensor, "xy token"]) -> Maps:
    first = poses[:, :1]
    later = poses[:, 1:]
    rays = later[..., :3, :3] @ lenses.inverse() @ torch.cat([tokens, torch.ones_like(tokens[:1])])
    travel = later[..., :3, 3:] - first[..., :3, 3:]
    sideways = rays[..., 0, :] * travel[..., 1, :] - rays[..., 1, :] * travel[..., 0, :]
    sideways = sideways.abs() / travel.norm(dim=-2).clamp(min=0.01)
    nearness = torch.maximum(-rays[..., 2, :] / CAMERAS_ABOVE_FLOOR, sideways / WALLS).clamp(min=1 / FARTHEST)
    seen = lenses @ first[..., :3, :3].mT @ (rays + travel * nearness[..., None, :])
    return _ways(tokens, seen[..., :2, :] / seen[..., 2:, :].clamp(min=0.2))


def _nearest_other(poses: Poses) -> Float[Tensor, "batch time vehicle view xyz 1"]:
    """The middle of the vehicle that is nearest at the start, in each camera's frame. Zero if there is none."""
    vehicles = poses.shape[2]
    middles = poses[..., :3, 3].mean(dim=3) - torch.tensor([0, 0, CAMERAS_ABOVE_FLOOR / 2])
    distances = torch.cdist(middles[:, 0], middles[:, 0]).masked_fill(torch.eye(vehicles, dtype=torch.bool), torch.inf)
    others = middles.take_along_dim(distances.argmin(dim=2)[:, None, :, None], dim=2)
    seen: Tensor = poses[..., :3, :3].mT @ (others[:, :, :, None] - poses[..., :3, 3])[..., None]
    return seen if vehicles > 1 else torch.zeros_like(seen)


def _vehicle_maps(
    other: Tensor, lenses: Tensor, tokens: Float[Tensor, "xy token"], token_size: Float[Tensor, "xy 1"]
) -> tuple[Maps, Maps]:
    """The ways, the nearness and the side; and their weights."""
    depth = other[..., 2:, :].clamp(min=NEAREST)
    ahead = (other[..., 2:, :] / NEAREST).clamp(0, 1)
    middle = lenses[..., :2, :2] @ other[..., :2, :] / depth + lenses[..., :2, 2:]
    reach = lenses.diagonal(dim1=-2, dim2=-1)[..., :2, None] * VEHICLE_RADIUS / depth + 0.7 * token_size
    offsets = ((tokens - middle) / reach)[:, 1:]
    near = (-offsets.square().sum(dim=-2, keepdim=True) / 2).exp() * ahead[:, 1:]
    ways = _ways(tokens, middle[:, :1] + (tokens - middle[:, 1:]) * depth[:, 1:] / depth[:, :1])
    in_first_frame = ahead[:, :1] * ((middle[:, :1, ..., :1, :] - 0.5).abs() < 0.6)
    of_ways = (VEHICLE_WEIGHT * near**0.75 * in_first_frame).expand_as(ways)
    values = torch.cat([ways, 3 * near, 4 * near * offsets[..., :1, :]], dim=-2)
    return values, torch.cat([of_ways, torch.ones_like(ways)], dim=-2)
