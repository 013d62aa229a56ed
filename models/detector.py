"""The small evaluator's vehicle boxes: five more maps of a `DepthNet`, and how they are fitted and read."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torchvision.ops import distance_box_iou_loss, nms

type NetworkMaps = Float[Tensor, "image map height width"]
MAPS = 6  # depth; how central the pixel is in a vehicle; its distances to that vehicle's four edges
WEAKEST = 0.15  # centrality of a detection
MOST_OVERLAP = 0.35  # IoU between two detections


def _pixel_centres(maps: NetworkMaps) -> Float[Tensor, "xyxy height width"]:
    rows, columns = torch.meshgrid(*(torch.arange(size).to(maps) + 0.5 for size in maps.shape[-2:]), indexing="ij")
    return torch.stack([columns, rows, columns, rows])


def _centrality_logits(maps: NetworkMaps) -> Float[Tensor, "image height width"]:
    return maps[:, 1] - 3  # so that an unfitted network finds nothing


def _predicted_boxes(maps: NetworkMaps) -> Float[Tensor, "image xyxy height width"]:
    outward = torch.tensor([-1, -1, 1, 1]).to(maps).view(4, 1, 1)
    distances = (maps[:, 2:] + 1).clamp(max=5).exp()
    return _pixel_centres(maps) + outward * distances


def detection_loss(maps: NetworkMaps, boxes: Float[Tensor, "image actor xyxy"]) -> tuple[Tensor, Tensor]:
    """The loss, and weights that sum to about one on each vehicle. Absent vehicles' boxes are NaN."""
    boxes = boxes.nan_to_num(-1.0)
    sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)[..., None, None]
    middles = ((boxes[..., :2] + boxes[..., 2:]) / 2)[..., None, None]
    offsets = (_pixel_centres(maps)[:2] - middles) / sizes
    # Each vehicle has a Gaussian that is cut off at its box, and a pixel belongs to the highest one.
    bells = (-8 * offsets.square().sum(dim=2)).clamp(min=-20).exp() * (offsets.abs().amax(dim=2) < 0.5)
    centrality, owner = bells.max(dim=1)
    bell_areas = bells.sum(dim=(2, 3)).clamp(min=1e-3)
    weights = centrality / bell_areas.gather(1, owner.flatten(1)).view_as(centrality)

    inside = centrality > 0.05
    wanted = boxes[inside.nonzero()[:, 0], owner[inside]]
    predicted = _predicted_boxes(maps).movedim(1, -1)[inside]
    placing = (distance_box_iou_loss(predicted, wanted) * weights[inside]).sum()
    # A distant car covers a few pixels among thousands, and must count as much as a near one.
    emphasis = (1 + 20 * weights).detach()
    finding = F.binary_cross_entropy_with_logits(_centrality_logits(maps), centrality, emphasis, reduction="sum")
    return (placing + 0.02 * finding) / len(maps), weights


def detections(maps: NetworkMaps) -> list[Float[Tensor, "found xyxy_score"]]:
    centralities = _centrality_logits(maps).sigmoid()
    peaks = (centralities > WEAKEST) & (centralities == F.max_pool2d(centralities, 3, 1, 1))
    height, width = maps.shape[2:]
    far_corner = maps.new_tensor([width, height, width, height])
    found = []
    for all_boxes, centrality, peak in zip(_predicted_boxes(maps), centralities, peaks, strict=True):
        boxes = all_boxes[:, peak].T.clamp(min=0).minimum(far_corner)
        # Centrality peaks well below 1 on small cars, and trackers expect confident detections near 1.
        confidences = centrality[peak].sqrt()
        found.append(torch.column_stack([boxes, confidences])[nms(boxes, confidences, MOST_OVERLAP)])
    return found
