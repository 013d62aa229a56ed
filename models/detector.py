"""The small evaluator's vehicle boxes: five more maps of a `DepthNet`, and how they are fitted and read."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torchvision.ops import distance_box_iou_loss, nms

MAPS = 6  # depth; how central the pixel is in a vehicle; its distances to that vehicle's four edges
WEAKEST, MOST_OVERLAP = 0.15, 0.35


def _centres(maps: Tensor) -> Float[Tensor, "xyxy height width"]:
    rows, columns = torch.meshgrid(*(torch.arange(size).to(maps) + 0.5 for size in maps.shape[-2:]), indexing="ij")
    return torch.stack([columns, rows, columns, rows])


def _boxes(maps: Float[Tensor, "image map height width"]) -> Float[Tensor, "image xyxy height width"]:
    outward = torch.tensor([-1, -1, 1, 1]).to(maps).view(4, 1, 1)
    return _centres(maps) + outward * (maps[:, 2:] + 1).clamp(max=5).exp()


def detection_loss(maps: Tensor, boxes: Float[Tensor, "image actor xyxy"]) -> tuple[Tensor, Tensor]:
    """The loss, and weights that sum to about one on each vehicle. Absent vehicles' boxes are NaN."""
    boxes = boxes.nan_to_num(-1.0)
    centres, spread = _centres(maps)[:2], (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)[..., None, None]
    offset = (centres - ((boxes[..., :2] + boxes[..., 2:]) / 2)[..., None, None]) / spread
    bells = (-8 * offset.square().sum(dim=2)).clamp(min=-20).exp() * (offset.abs().amax(dim=2) < 0.5)
    central, owner = bells.max(dim=1)
    weights = central / bells.sum(dim=(2, 3)).clamp(min=1e-3).gather(1, owner.flatten(1)).view_as(central)
    inside = central > 0.05
    wanted = boxes[inside.nonzero()[:, 0], owner[inside]]
    placing = (distance_box_iou_loss(_boxes(maps).movedim(1, -1)[inside], wanted) * weights[inside]).sum()
    # A distant car covers a few pixels among thousands, and must count as much as a near one.
    finding = F.binary_cross_entropy_with_logits(maps[:, 1] - 3, central, (1 + 20 * weights).detach(), reduction="sum")
    return (placing + 0.02 * finding) / len(maps), weights


def detections(maps: Tensor) -> list[Float[Tensor, "found xyxy_score"]]:
    scores, size = (maps[:, 1] - 3).sigmoid(), maps.new_tensor([maps.shape[3], maps.shape[2]] * 2)
    peaks = (scores > WEAKEST) & (scores == F.max_pool2d(scores, 3, 1, 1))
    found = []
    for boxes, score, peak in zip(_boxes(maps), scores, peaks, strict=True):
        # Centrality peaks well below 1 on small cars, and trackers expect confident detections near 1.
        rows = torch.cat([boxes[:, peak].T.clamp(min=0).minimum(size), score[peak][:, None].sqrt()], dim=1)
        found.append(rows[nms(rows[:, :4], rows[:, 4], MOST_OVERLAP)])
    return found
