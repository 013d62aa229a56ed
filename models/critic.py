"""The small generator's adversary in the causal stage. It is part of the model, and so of checkpoints and shards."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

FEATURES = 64  # of ResNet-18's first block

type FramePairs = Float[Tensor, "pair two_frames_features row column"]


class BoundedConv(nn.Conv2d):
    """Its weights are divided by about their spectral norm. A critic without this bound teaches the model speckle."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            matrix = self.weight.flatten(1).float()
            norm = torch.linalg.matrix_power(matrix @ matrix.T, 4).norm() ** (1 / 8)
        return F.conv2d(features, self.weight / norm, self.bias, self.stride, self.padding)


class Critic(nn.Sequential):
    """Tells, place by place, whether two consecutive frames are recorded. It sees both, so flicker gives them away."""

    def __init__(self) -> None:
        super().__init__(
            BoundedConv(2 * FEATURES, 48, 1),
            nn.LeakyReLU(0.2),
            BoundedConv(48, 64, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            BoundedConv(64, 64, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 1, 3, padding=1),
        )

    def contest(self, generated: FramePairs, recorded: FramePairs, weight: float) -> Float[Tensor, " pair"]:
        """Zero, with gradients that teach the critic to tell the two apart, and the generator to prevent that."""
        still = generated.detach()
        reversed_gradient = still - weight * (generated - still)
        ours, theirs = self(torch.cat([reversed_gradient, recorded])).float().chunk(2)
        loss = (F.softplus(ours) + F.softplus(-theirs)).mean(dim=(1, 2, 3))
        return loss - loss.detach()
