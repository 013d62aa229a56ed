"""How unlike two pictures are to the eye: place by place, or as textures. No network here scores the videos."""

from pathlib import Path

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor, nn

STRUCTURE_WEIGHT = 0.3
FEATURE_WEIGHT = 0.25
PAIRED_LEVELS = 2
DIRECTIONS = 24
BANDS = 3

type ImageBatch = Float[Tensor, "image channel height width"]


class FeatureLevels(nn.Module):
    """ResNet-18's stem, first block and second stage."""

    def __init__(self, weights: Path) -> None:
        from torchvision.models import resnet18  # takes a second to import

        super().__init__()
        net = resnet18()
        net.load_state_dict(load_file(weights), strict=False)
        levels = [(net.conv1, net.bn1, net.relu), (net.maxpool, net.layer1[0]), (net.layer1[1], net.layer2)]
        self.levels = nn.ModuleList(nn.Sequential(*layers) for layers in levels)
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: ImageBatch, levels: int | None = None) -> list[ImageBatch]:
        features = [(2.2 * images).contiguous(memory_format=torch.channels_last)]  # ImageNet's spread of colours
        for level in self.levels[:levels]:
            features.append(level(features[-1]))
        return features[1:]


def unlike_in_place(
    ours: ImageBatch, theirs: ImageBatch, our_features: list[ImageBatch], their_features: list[ImageBatch]
) -> Float[Tensor, " image"]:
    unlike = STRUCTURE_WEIGHT * _unlike_in_structure(ours, theirs)
    for own, other in zip(our_features[:PAIRED_LEVELS], their_features, strict=False):
        unlike = unlike + FEATURE_WEIGHT * (own - other).abs().mean(dim=(1, 2, 3)) / other.mean(dim=(1, 2, 3))
    return unlike


def unlike_in_texture(ours: ImageBatch, theirs: ImageBatch, generator: torch.Generator) -> Float[Tensor, " pair"]:
    """The sliced Wasserstein distance between their pixels, for each two images and in bands of rows.

    It asks for as much of each thing as the recording has at that height, wherever it is.
    """
    directions = F.normalize(torch.randn(DIRECTIONS, ours.shape[1], 1, 1, generator=generator), dim=1).to(ours)

    def quantiles(images: ImageBatch) -> Tensor:
        pairs = rearrange(F.conv2d(images, directions), "(pair two) c h w -> pair c h (two w)", two=2)
        return torch.cat([band.flatten(2).sort().values for band in pairs.chunk(BANDS, dim=2)], dim=2)

    return (quantiles(ours) - quantiles(theirs)).abs().mean(dim=(1, 2))


def _unlike_in_structure(a: ImageBatch, b: ImageBatch) -> Float[Tensor, " image"]:
    """One less SSIM's contrast and structure term, in squares of four pixels a side."""
    moments = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], dim=1), 4, 2)
    mean_a, mean_b, squares, products = moments.chunk(4, dim=1)
    alike = (2 * (products - mean_a * mean_b) + 0.003) / (squares - mean_a**2 - mean_b**2 + 0.003)
    return 1 - alike.mean(dim=(1, 2, 3))
