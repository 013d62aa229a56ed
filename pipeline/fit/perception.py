"""Fitting the small evaluator: one network that gives depth and finds road users."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.depth import DepthNet, metres
from codrive.models.detector import MAPS, detection_loss
from codrive.models.precision import fast_autocast
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.evaluate.perceiver import height_scales
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.fit.decoys import with_decoys
from codrive.pipeline.fit.depth import Examples, examples_of, optimise
from codrive.pipeline.params.evaluation import Perception

BATCH = 16
FAR = 50.0  # metres, beyond which the scores hardly use depth
FAR_WEIGHT = 0.3
DECOY_WEIGHT = 3  # a road user's is 1


def fit_perception(clips: Sequence[Clip], settings: Perception, device: str) -> DepthNet:
    examples = _at_the_usual_height(clips)
    torch.manual_seed(1)  # not the seed of the model's own depth network
    height, width = examples.images.shape[-2:]
    network: DepthNet = DepthNet(height, width, settings.channels, MAPS).to(device)

    def losses() -> tuple[Tensor, str]:
        loss, depth_error = _losses(network, examples.drawn(BATCH), device)
        return loss, f"depth error {depth_error.item():.0%}"

    return optimise(network, losses, settings.steps, "Fitting depth and road users")


def _at_the_usual_height(clips: Sequence[Clip]) -> Examples:
    """One picture does not show how high its camera is, so the network is told of a world scaled to suit."""
    examples = examples_of(clips)
    scales = [height_scales(clip).ravel().repeat(len(clip.truth.frames)) for clip in clips if clip.truth]
    depth = examples.depth / torch.from_numpy(np.concatenate(scales)).float()[:, None, None]
    return replace(examples, depth=depth.clamp(max=PROTOCOL.depth_cap))


def _losses(network: DepthNet, batch: Examples, device: str) -> tuple[Tensor, Tensor]:
    """The loss, and the part of it that is the relative error of depth."""
    decoyed = with_decoys(batch.images, batch.boxes)
    opacity = decoyed.opacity.to(device)
    with fast_autocast(device):
        maps = network.features(_refilmed(decoyed.images).to(device), batch.intrinsics.to(device))
    depth = batch.depth.to(device)
    error = (metres(maps[:, 0]) / depth).log().abs() * (1 - opacity) * torch.where(depth > FAR, FAR_WEIGHT, 1)
    decoy_weights = DECOY_WEIGHT * decoyed.weights.to(device)
    finding, on_users = detection_loss(maps, decoyed.boxes.to(device), batch.are_vehicles.to(device), decoy_weights)
    depth_error = error.mean()
    return depth_error + 0.1 * finding + 0.05 * (error * on_users).sum() / len(maps), depth_error


def _refilmed(images: Float[Tensor, "image 3 height width"]) -> Float[Tensor, "image 3 height width"]:
    """Other exposures and colours. Colour is kept at half size, as in a video, or decoys would show by their edges."""
    count = len(images)
    grey = images.mean(dim=1, keepdim=True)
    colour = F.interpolate(F.avg_pool2d(images - grey, 2), images.shape[-2:], mode="bilinear")
    saturation, contrast, exposure = (2 * torch.rand(3, count, 1, 1, 1) - 1).unbind()
    tint = 0.04 * torch.randn(count, 3, 1, 1)
    return ((grey + (1 + 0.3 * saturation) * colour) * 1.4**contrast + 0.15 * exposure + tint).clamp(-1, 1)
