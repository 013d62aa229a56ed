"""Shapes that stand where a car would and are none, so that the small detector asks for more than a patch of colour."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

PASTED_SHARE = 0.5  # of the images
COVERING_SHARE = 0.3  # of the decoys, which are put over a real road user
HIDDEN_SHARE = 0.6  # of a road user's box, beyond which it no longer counts as seen


@dataclass(frozen=True)
class Decoyed:
    images: Float[Tensor, "image 3 height width"]
    boxes: Float[Tensor, "image actor xyxy"]  # NaN where a decoy hides the road user
    opacity: Float[Tensor, "image height width"]


def with_decoys(images: Float[Tensor, "image 3 height width"], boxes: Float[Tensor, "image actor xyxy"]) -> Decoyed:
    """Paste a rectangle or an oval into some of the images: flat, in two tones, or of noise."""
    count, _, height, width = images.shape
    places = _places(boxes[:, 0], height, width)
    pasted = _chance(count, PASTED_SHARE)
    middles = ((places[:, :2] + places[:, 2:]) / 2)[..., None, None]
    halves = ((places[:, 2:] - places[:, :2]) / 2)[..., None, None]
    across = (torch.arange(width) + 0.5 - middles[:, 0]) / halves[:, 0]
    down = (torch.arange(height)[:, None] + 0.5 - middles[:, 1]) / halves[:, 1]

    within_rectangle = torch.minimum((1 - across.abs()) * halves[:, 0], (1 - down.abs()) * halves[:, 1])
    within_oval = (1 - torch.hypot(across, down)) * halves.amin(dim=1)
    within = torch.where(_chance(count, 0.15)[:, None, None], within_oval, within_rectangle)
    edge_width = 0.2 + 1.5 * torch.rand(count, 1, 1)
    opacity = (within / edge_width + 0.5).clamp(0, 1) * pasted[:, None, None]

    hidden = (_covered_share(boxes, places) > HIDDEN_SHARE) & pasted[:, None]
    painted = torch.lerp(images, _fills(across, down), opacity[:, None])
    return Decoyed(painted, boxes.masked_fill(hidden[..., None], torch.nan), opacity)


def _chance(count: int, share: float) -> Bool[Tensor, " image"]:
    return torch.rand(count) < share


def _places(real: Float[Tensor, "image xyxy"], height: int, width: int) -> Float[Tensor, "image xyxy"]:
    """Boxes like a road user's, on the road or floating above it, or else around a real one."""
    count = len(real)
    tall = 0.06 * height * 8 ** torch.rand(count)
    wide = tall * (0.4 + 2.4 * torch.rand(count))
    middle = torch.stack([width * torch.rand(count), 0.42 * height + tall * (torch.rand(count) - 0.2)], dim=1)
    half = torch.stack([wide, tall], dim=1) / 2
    free = torch.cat([middle - half, middle + half], dim=1)
    around = real + torch.tensor([-1, -1, 1, 1]) * (0.5 + torch.rand(count, 4))
    covering = _chance(count, COVERING_SHARE) & real[:, 0].isfinite()
    return torch.where(covering[:, None], around, free)


def _fills(across: Tensor, down: Tensor) -> Float[Tensor, "image 3 height width"]:
    count = len(across)
    colour = torch.rand(count, 3, 1, 1)
    grey = colour.mean(dim=1, keepdim=True)
    colour = torch.where(_chance(count, 0.25).view(-1, 1, 1, 1), grey, colour) * (0.5 + 0.5 * torch.rand_like(grey))
    # A box seen from a corner has a lit and a shaded face.
    shaded = (across > 2 * torch.rand(count, 1, 1) - 1) & _chance(count, 0.3).view(-1, 1, 1)
    noise = F.interpolate(torch.randn(count, 3, 24, 40), (down.shape[1], across.shape[2]), mode="bilinear")
    fills = colour * (1 - 0.3 * shaded[:, None]) + 0.25 * noise * _chance(count, 0.15).view(-1, 1, 1, 1)
    return 2 * fills.clamp(0, 1) - 1


def _covered_share(boxes: Float[Tensor, "image actor xyxy"], covers: Float[Tensor, "image xyxy"]) -> Tensor:
    shared = torch.minimum(boxes[..., 2:], covers[:, None, 2:]) - torch.maximum(boxes[..., :2], covers[:, None, :2])
    return shared.clamp(min=0).prod(dim=-1) / (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1)
