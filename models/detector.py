"""The small evaluator's boxes: six more maps of a `DepthNet`, and how they are fitted and read."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor
from torchvision.ops import distance_box_iou_loss, nms

type NetworkMaps = Float[Tensor, "image map height width"]
# Depth; how central the pixel is in a road user; its distances to that one's four edges; whether it is a vehicle.
MAPS = 7
WEAKEST = 0.15  # centrality of a detection
MOST_OVERLAP = 0.35  # IoU between two detections


def _pixel_centres(maps: NetworkMaps) -> Float[Tensor, "height width xyxy"]:
    rows, columns = torch.meshgrid(*(torch.arange(size).to(maps) + 0.5 for size in maps.shape[-2:]), indexing="ij")
    return torch.stack([columns, rows, columns, rows], dim=-1)


def _centrality_logits(maps: NetworkMaps) -> Float[Tensor, "image height width"]:
    return maps[:, 1] - 3  # so that an unfitted network finds nothing


def _read_at(
    maps: NetworkMaps, chosen: Bool[Tensor, "image height width"]
) -> tuple[Float[Tensor, "pixel xyxy"], Float[Tensor, " pixel"]]:
    """The box that each chosen pixel predicts, and the logit of its being a vehicle."""
    images, rows, columns = chosen.nonzero(as_tuple=True)
    values = maps[images, :, rows, columns]
    distances = (values[:, 2:6] + 1).clamp(max=5).exp()
    boxes = _pixel_centres(maps)[rows, columns] + maps.new_tensor([-1, -1, 1, 1]) * distances
    return boxes, values[:, 6] + 2  # most are vehicles


def _bells(starts: Tensor, ends: Tensor, size: int) -> Float[Tensor, "image actor pixel"]:
    """Along one axis, a Gaussian on each box that is cut off at its edges."""
    pixels = torch.arange(size).to(starts) + 0.5
    offsets = (pixels - (starts + ends)[..., None] / 2) / (ends - starts).clamp(min=1e-3)[..., None]
    return (-8 * offsets.square()).clamp(min=-20).exp() * (offsets.abs() < 0.5)


def detection_loss(
    maps: NetworkMaps,
    boxes: Float[Tensor, "image actor xyxy"],
    are_vehicles: Bool[Tensor, "image actor"],
    decoy_weights: Float[Tensor, "image height width"],
) -> tuple[Tensor, Tensor]:
    """The loss, and weights that sum to about one on each road user. Absent ones' boxes are NaN.

    `decoy_weights` sum to about one on each thing that only resembles a road user.
    """
    height, width = maps.shape[2:]
    boxes = boxes.nan_to_num(-1.0)
    left, top, right, bottom = boxes.unbind(-1)
    bells = _bells(top, bottom, height)[..., :, None] * _bells(left, right, width)[..., None, :]
    centrality, owner = bells.max(dim=1)
    bell_areas = bells.sum(dim=(2, 3)).clamp(min=1e-3)
    weights = centrality / bell_areas.gather(1, owner.flatten(1)).view_as(centrality)

    inside = centrality > 0.05
    owners = inside.nonzero()[:, 0], owner[inside]
    predicted, vehicle_logits = _read_at(maps, inside)
    placing = distance_box_iou_loss(predicted, boxes[owners])
    naming = F.binary_cross_entropy_with_logits(vehicle_logits, are_vehicles[owners].float(), reduction="none")
    # A distant car covers a few pixels among thousands, and must count as much as a near one.
    emphasis = 1 + 20 * (weights + decoy_weights)
    finding = F.binary_cross_entropy_with_logits(_centrality_logits(maps), centrality, emphasis, reduction="sum")
    return (((placing + 0.5 * naming) * weights[inside]).sum() + 0.02 * finding) / len(maps), weights


def detections(maps: NetworkMaps) -> list[Float[Tensor, "found xyxy_score_vehicle"]]:
    centralities = _centrality_logits(maps).sigmoid()
    peaks = (centralities > WEAKEST) & (centralities == F.max_pool2d(centralities, 3, 1, 1))
    height, width = maps.shape[2:]
    boxes, vehicle_logits = _read_at(maps, peaks)
    boxes = boxes.clamp(min=0).minimum(maps.new_tensor([width, height, width, height]))
    # Centrality peaks well below 1 on small cars, and trackers expect confident detections near 1.
    found = torch.column_stack([boxes, centralities[peaks].sqrt(), vehicle_logits > 0])
    return [own[nms(own[:, :4], own[:, 4], MOST_OVERLAP)] for own in found.split(peaks.sum(dim=(1, 2)).tolist())]
