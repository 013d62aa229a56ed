"""Metric depth from one image: a small network of our own, or a pretrained one."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from jaxtyping import Float
from torch import Tensor, nn

IMAGENET_COLOURS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # mean and spread
FARTHEST = 150.0  # metres; the sky is put here


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class DepthNet(ModelMixin, ConfigMixin):
    """A U-Net that sees each pixel's colour and viewing ray. It works at one size, whatever the image's."""

    @register_to_config
    def __init__(self, height: int = 48, width: int = 80, channels: int = 16, maps: int = 1) -> None:
        super().__init__()
        c = channels
        self.down = nn.ModuleList(
            [
                nn.Sequential(_layer(5, c, 2), _layer(c, c)),
                nn.Sequential(_layer(c, 2 * c, 2), _layer(2 * c, 2 * c)),
                nn.Sequential(
                    _layer(2 * c, 3 * c, 2), _layer(3 * c, 3 * c, dilation=2), _layer(3 * c, 3 * c, dilation=3)
                ),
            ]
        )
        self.up = nn.ModuleList([_layer(5 * c, 2 * c), _layer(3 * c, c)])
        self.head = nn.Conv2d(c, 4 * maps, 3, padding=1)

    def forward(
        self, images: Float[Tensor, "image 3 height width"], intrinsics: Float[Tensor, "image 3 3"]
    ) -> Float[Tensor, "image height width"]:
        """Metres along the optical axis, from images in [-1, 1] and intrinsics in image widths and heights."""
        return metres(self.features(images, intrinsics)[:, 0])

    def features(self, images: Tensor, intrinsics: Tensor) -> Float[Tensor, "image map height width"]:
        """The first map is depth, before `metres`. A network may be fitted with more."""
        size = self.config["height"], self.config["width"]
        rays = pixel_rays(intrinsics.to(images), *size)[:, :2].unflatten(2, size)
        resized = images if images.shape[-2:] == size else F.interpolate(images, size, mode="area")
        features = torch.cat([resized, 3 * rays], dim=1)
        features = features.contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in self.down:
            features = stage(features)
            skips.append(features)
        for stage, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            features = stage(torch.cat([F.interpolate(features, skip.shape[-2:]), skip], dim=1))
        maps = F.pixel_shuffle(self.head(features), 2).to(images.dtype)
        return maps if maps.shape[-2:] == images.shape[-2:] else F.interpolate(maps, images.shape[-2:], mode="bilinear")


def metres(depth_map: Tensor) -> Tensor:
    return (depth_map + 2.5).exp()


def pixel_rays(intrinsics: Float[Tensor, "*camera 3 3"], height: int, width: int) -> Float[Tensor, "*camera 3 pixel"]:
    """The point at depth 1 behind each pixel's centre, row by row."""
    rows, columns = ((torch.arange(size).to(intrinsics) + 0.5) / size for size in (height, width))
    pixels = F.pad(torch.cartesian_prod(rows, columns).flip(1), (0, 1), value=1.0)
    return cast(Tensor, torch.linalg.solve(intrinsics, pixels.T.expand(*intrinsics.shape[:-2], -1, -1)))


def pretrained_depth(model: Any, images: Float[Tensor, "image 3 height width"]) -> Float[Tensor, "image height width"]:
    """Metres, from a metric model of Depth Anything's kind in transformers, at the size that it was trained at."""
    patch = model.config.patch_size
    height, width = images.shape[2:]
    rows = model.config.backbone_config.image_size // patch
    size = rows * patch, round(rows * width / height) * patch
    mean, spread = images.new_tensor(IMAGENET_COLOURS)[:, :, None, None]
    pixels = (F.interpolate((images + 1) / 2, size, mode="bicubic", antialias=True) - mean) / spread
    depth = torch.cat([model(pixel_values=part.to(model.dtype)).predicted_depth for part in pixels.split(4)])
    return F.interpolate(depth[:, None].float(), (height, width), mode="area")[:, 0]
