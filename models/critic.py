"""The small generator's adversary in the causal stage. It is part of the model, and so of checkpoints and shards."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

FEATURES = (64, 128)  # of ResNet-18's first and second stage
WIDTH = 64

type Features = Float[Tensor, "image feature row column"]  # each two images are consecutive frames


class BoundedConv(nn.Conv2d):
    """Its weights are divided by about their spectral norm. A critic without this bound teaches the model speckle."""

    def forward(self, features: Tensor, learns: bool = True) -> Tensor:
        assert self.bias is not None
        weight, bias = (self.weight, self.bias) if learns else (self.weight.detach(), self.bias.detach())
        with torch.autocast(features.device.type, enabled=False):
            matrix = weight.flatten(1).float()
            norm = torch.linalg.matrix_power(matrix @ matrix.T, 4).norm() ** (1 / 8)
        return F.conv2d(features, weight / norm, bias, self.stride, self.padding)


class Judge(nn.Module):
    """Tells, place by place, whether two frames are recorded. It sees both, so flicker gives them away."""

    def __init__(self, features: int, strides: Sequence[int]) -> None:
        super().__init__()
        hidden = [BoundedConv(WIDTH, WIDTH, 3, stride, padding=1) for stride in strides]
        self.layers = nn.ModuleList([BoundedConv(2 * features + 1, WIDTH, 1), *hidden])
        self.out = nn.Parameter(0.04 * torch.randn(1, WIDTH, 3, 3))

    def forward(self, features: Features, learns: bool = True) -> Float[Tensor, "pair place"]:
        pairs = rearrange(features, "(pair two) c h w -> pair (two c) h w", two=2)
        # What is right for the sky is wrong for the road.
        rows = torch.linspace(-2, 2, pairs.shape[2], device=pairs.device)[:, None].expand_as(pairs[:, :1])
        hidden = torch.cat([pairs, rows.to(pairs)], dim=1)
        for layer in self.layers:
            hidden = F.leaky_relu(layer(hidden, learns), 0.2)
        return F.conv2d(hidden, self.out if learns else self.out.detach(), padding=1).flatten(1).float()


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.judges = nn.ModuleList([Judge(FEATURES[0], (2, 1)), Judge(FEATURES[1], (2,))])

    def forward(
        self, generated: Sequence[Features], recorded: Sequence[Features], weight: float
    ) -> Float[Tensor, " pair"]:
        """Zero, with gradients that teach the critic to tell the two apart, and the generator to prevent that."""
        losses = []
        for judge, ours, theirs in zip(self.judges, generated, recorded, strict=True):
            of_ours, of_theirs = judge(torch.cat([ours.detach(), theirs])).chunk(2)
            of_generator = F.softplus(-judge(ours, learns=False))
            losses.append((F.softplus(of_ours) + F.softplus(-of_theirs) + weight * of_generator).mean(dim=1))
        loss = torch.stack(losses).mean(dim=0)
        return loss - loss.detach()
