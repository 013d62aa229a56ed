"""Shapes that stand where a car would and are none, so that the small detector asks for more than a patch of colour."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

DECOYS = 3  # places in an image, each of which may get one
COVERING_SHARE = 0.2  # of the road users, over which a decoy is put
BORROWED_SHARE = 0.35  # of another image's road users, in whose places one is put
HIDDEN_SHARE = 0.6  # of a road user's box, beyond which it no longer counts as seen


@dataclass(frozen=True)
class Decoyed:
    images: Float[Tensor, "image 3 height width"]
    boxes: Float[Tensor, "image actor xyxy"]  # NaN where a decoy hides the road user
    opacity: Float[Tensor, "image height width"]
    weights: Float[Tensor, "image height width"]  # they sum to one on each decoy


def with_decoys(images: Float[Tensor, "image 3 height width"], boxes: Float[Tensor, "image actor xyxy"]) -> Decoyed:
    """Paste rectangles and ovals where road users are or could be: flat, in two tones, or of noise."""
    count, _, height, width = images.shape
    places = _places(boxes[:, :DECOYS])
    image_of, slot_of = places[..., 0].isfinite().nonzero(as_tuple=True)
    opacities, fills = _shapes(places[image_of, slot_of], height, width)
    painted = images.clone()
    for image, opacity, fill in zip(image_of.tolist(), opacities, fills, strict=True):
        painted[image].lerp_(fill, opacity)
    hidden = (_covered_shares(boxes, places) > HIDDEN_SHARE).any(dim=2)
    nothing = torch.zeros(count, height, width)
    return Decoyed(
        painted,
        boxes.masked_fill(hidden[..., None], torch.nan),
        nothing.index_add(0, image_of, opacities).clamp(max=1),
        nothing.index_add(0, image_of, opacities / opacities.sum(dim=(1, 2), keepdim=True).clamp(min=1)),
    )


def _places(real: Float[Tensor, "image slot xyxy"]) -> Float[Tensor, "image slot xyxy"]:
    """Around real road users, this image's or another's, so that place and size do not give a decoy away."""
    draws = torch.rand(*real.shape[:2], 1)
    borrowed = torch.where(draws > 1 - BORROWED_SHARE, real.roll(1, dims=0), torch.nan)
    places = torch.where(draws < COVERING_SHARE, real, borrowed)
    return places + torch.tensor([-1, -1, 1, 1]) * 1.5 * torch.rand_like(places)


def _shapes(places: Float[Tensor, "decoy xyxy"], height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each decoy's opacity and colours, over a whole image."""
    count = len(places)
    middles = ((places[:, :2] + places[:, 2:]) / 2)[..., None, None]
    halves = ((places[:, 2:] - places[:, :2]) / 2)[..., None, None]
    across = (torch.arange(width) + 0.5 - middles[:, 0]) / halves[:, 0]
    down = (torch.arange(height)[:, None] + 0.5 - middles[:, 1]) / halves[:, 1]
    within_rectangle = torch.minimum((1 - across.abs()) * halves[:, 0], (1 - down.abs()) * halves[:, 1])
    within_oval = (1 - torch.hypot(across, down)) * halves.amin(dim=1)
    within = torch.where(_chance(count, 0.35)[:, None, None], within_oval, within_rectangle)
    edge_width = 0.1 + torch.rand(count, 1, 1)
    return (within / edge_width + 0.5).clamp(0, 1), _fills(across, down)


def _chance(count: int, share: float) -> Bool[Tensor, " decoy"]:
    return torch.rand(count) < share


def _fills(across: Tensor, down: Tensor) -> Float[Tensor, "decoy 3 height width"]:
    count = len(across)
    colour = torch.rand(count, 3, 1, 1)
    saturation = torch.rand(count, 1, 1, 1).mul(1.5).clamp(max=1)
    colour = torch.lerp(colour[:, :1], colour, saturation)
    # A box seen from a corner has a lit and a shaded face.
    shaded = (across > 2 * torch.rand(count, 1, 1) - 1) & _chance(count, 0.2).view(-1, 1, 1)
    fills = (colour * (1 - 0.3 * shaded[:, None])).repeat(1, 1, down.shape[1], 1)
    noisy = _chance(count, 0.1)
    fills[noisy] += 0.2 * torch.randn_like(fills[noisy])
    return 2 * fills.clamp(0, 1) - 1


def _covered_shares(
    boxes: Float[Tensor, "image actor xyxy"], covers: Float[Tensor, "image slot xyxy"]
) -> Float[Tensor, "image actor slot"]:
    boxes = boxes[:, :, None]
    shared = torch.minimum(boxes[..., 2:], covers[:, None, :, 2:]) - torch.maximum(
        boxes[..., :2], covers[:, None, :, :2]
    )
    return shared.clamp(min=0).prod(dim=-1) / (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1)
