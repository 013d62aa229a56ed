"""Part of stored models of version 1: it finishes their decoded video in pixels. Nothing trains one any more."""

from typing import cast

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from jaxtyping import Float
from torch import Tensor, nn

from codrive.models.controls import VEHICLE_BOX
from codrive.models.head import Residual
from codrive.models.reprojection import Reprojection
from codrive.models.scratch import zeroed

# The decoded video, the reprojection after and before the codec, its two masks, and its four guides.
LAYERS = (3, 3, 3, 1, 1, 3, 3, 3, 1)
WAVES = (3, 6, 12)  # radians from a vehicle's middle to its end
STRIDE = 8
PAINTED_PIXELS = 1 << 17  # at once


class Painter(ModelMixin, ConfigMixin):
    """A U-Net over single frames. Its head starts at zero, where it returns the decoded video."""

    @register_to_config
    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        c = channels
        self.car = nn.Sequential(
            nn.Linear(9 + 6 * len(WAVES), 2 * c), nn.ReLU(), nn.Linear(2 * c, 2 * c), nn.ReLU(), nn.Linear(2 * c, 8)
        )
        self.fine = nn.Sequential(nn.Conv2d(21, c, 2, 2), Residual(c))
        self.middle = nn.Sequential(nn.Conv2d(c, 2 * c, 2, 2), Residual(2 * c))
        self.coarse = nn.Sequential(nn.Conv2d(2 * c, 2 * c, 2, 2), Residual(2 * c), Residual(2 * c, dilation=2))
        self.up = nn.Sequential(Residual(2 * c), nn.Conv2d(2 * c, 4 * c, 1), nn.PixelShuffle(2))
        self.last = nn.Sequential(Residual(c), nn.ReLU())
        self.head = zeroed(nn.Conv2d(c, 4 * 6, 3, padding=1))

    def finish(
        self, decoded: Float[Tensor, "vehicle view 3 time height width"], coded: Tensor, reprojection: Reprojection
    ) -> Float[Tensor, "vehicle view 3 time height width"]:
        """`coded` is the reprojection after a round trip through the codec."""
        guides = reprojection.guides[:, :, : sum(LAYERS[-4:])]
        layers = torch.cat([decoded, coded, reprojection.video, reprojection.masks, guides], dim=2).movedim(3, 2)
        at_once = max(PAINTED_PIXELS // layers.shape[-2:].numel(), 1)
        painted = torch.cat([self(images) for images in layers.flatten(0, 2).split(at_once)])
        video = torch.unflatten(painted, 0, layers.shape[:3]).movedim(2, 3)
        return torch.cat([reprojection.video[:, :, :, :1], video[:, :, :, 1:]], dim=3)

    def forward(self, layers: Float[Tensor, "image layer height width"]) -> Float[Tensor, "image 3 height width"]:
        height, width = layers.shape[-2:]
        layers = F.pad(layers, (0, -width % STRIDE, 0, -height % STRIDE), mode="replicate")
        decoded, coded, reprojected, visibility, on_car, place, direction, paint, depth = layers.split(LAYERS, dim=1)
        tint, gloss, hints = self._draw_cars(on_car[:, 0] > 0, place, direction, paint).split([3, 1, 4], dim=1)
        # Three ways to change the decoded video, between which the head chooses for each pixel.
        detail = reprojected - coded
        retreat = coded - decoded
        car = on_car * (tint + (1 + gloss) * paint - reprojected)
        upward = (place[:, 2:] / 3).tanh(), 2 * direction[:, 2:]
        inputs = [2 * reprojected, 4 * detail, 4 * retreat, 2 * car, hints, visibility, on_car, *upward, depth - 2.5]
        fine = self.fine(torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        fine = fine + self.up(middle + F.interpolate(self.coarse(middle), scale_factor=2))
        added, *shares = F.pixel_shuffle(self.head(self.last(fine)), 2).split([3, 1, 1, 1], dim=1)
        changes = sum(4 * share * change for share, change in zip(shares, (detail, retreat, car), strict=True))
        return cast(Tensor, (decoded + added + changes)[..., :height, :width])

    def _draw_cars(self, on_car: Tensor, *guides: Tensor) -> Float[Tensor, "image 8 height width"]:
        """A vehicle's look depends only on where a ray enters its box, on the ray's direction, and on the paint."""
        place, direction, paint = (guide.movedim(1, -1)[on_car] for guide in guides)
        place = 2 * place / place.new_tensor(VEHICLE_BOX)
        angles = torch.cat([wave * place for wave in WAVES], dim=1)
        drawn = place.new_zeros(*on_car.shape, 8)
        drawn[on_car] = self.car(torch.cat([place, direction, paint, angles.sin(), angles.cos()], dim=1))
        return drawn.movedim(-1, 1)
