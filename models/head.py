"""The small generator's convolutional head: from the transformer's tokens to each frame's clean pixels."""

from dataclasses import dataclass
from typing import Self, cast

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from codrive.models.controls import KINDS, VEHICLE_BOX
from codrive.models.motion import OF_FRAME, Images, enlarged, moved
from codrive.models.reprojection import GUIDES
from codrive.models.scratch import zeroed

PATCH = 8  # pixels to a token's side
WAVES = (3, 6, 12)  # radians from a box's middle to its end
SPREAD = 0.25  # of the recording around the reprojection, roughly
LAYERS = (3, 1, 1, *GUIDES, 3)  # the reprojection's colours, masks, guides and backdrop

INPUTS = 23  # channels; a sketch with few notes fills fewer


class Residual(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.second = zeroed(nn.Conv2d(channels, channels, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, features + self.second(F.relu(self.first(F.relu(features)))))


@dataclass(frozen=True)
class NoisyImages:
    """`values` are `signal` times the clean pixels, which lie in [-1, 1], plus `noise` times a standard normal."""

    values: Images
    signal: Float[Tensor, "image 1 1 1"]
    noise: Float[Tensor, "image 1 1 1"]

    def __getitem__(self, images: slice) -> Self:
        return type(self)(self.values[images], self.signal[images], self.noise[images])

    def surprise(self, expected: Images) -> Images:
        """What they hold beyond the expected pixels, at about unit size, and fading where it is only noise."""
        informative = SPREAD * self.signal
        total = (informative**2 + self.noise**2).sqrt()
        return (self.values - self.signal * expected) / total * (informative / total).sqrt()

    def posterior_mean(self, guess: Images, variance: Images) -> Images:
        """The clean pixels, if they are Gaussian around the guess."""
        gain = variance * self.signal / (variance * self.signal**2 + self.noise**2)
        return guess + gain * (self.values - self.signal * guess)


@dataclass(frozen=True)
class Sketch:
    """What the head starts from: the reprojection, or else the first frames as the transformer moves them."""

    colours: Images
    visibility: Images
    repainting: Images  # what would have to be added for the road users to show
    notes: list[Images]

    @classmethod
    def of_motion(cls, first_frames: Images, motion: Float[Tensor, "image motion row column"]) -> Self:
        """The first frames, moved as the transformer's tokens say: once for the street, and once for a vehicle."""
        height, width = first_frames.shape[2:]
        street_ways, vehicle_ways, near, side = enlarged(motion, (height, width)).split(OF_FRAME, dim=1)
        street, visibility = moved(first_frames, street_ways)
        vehicle, vehicle_visibility = moved(first_frames, vehicle_ways)
        return cls(street, visibility, (near / 2).clamp(0, 1) * (vehicle - street), [near, side, vehicle_visibility])


class BoxPainter(nn.Module):
    """A road user's look depends on where a ray enters its box, on the ray's direction, its paint and its kind."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Linear(10 + KINDS + 6 * len(WAVES), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.out = nn.Linear(width, 8)

    def forward(self, layers: Images) -> Sketch:
        reprojected, visibility, on_box, place, direction, paint, depth, known, kind, backdrop = layers.split(
            LAYERS, dim=1
        )
        drawn = self._draw(on_box[:, 0] > 0, place, direction, paint, known, kind)
        tint, gloss, hints = drawn.split([3, 1, 4], dim=1)
        repainting = on_box * (tint + (1 + gloss) * paint - reprojected)
        notes = [hints, on_box, (place[:, 2:] / 3).tanh(), 2 * direction[:, 2:], depth - 2.5, 2 * backdrop]
        return Sketch(reprojected, visibility, repainting, notes)

    def _draw(self, on_box: Tensor, *guides: Images) -> Images:
        place, direction, paint, known, kind = (guide.movedim(1, -1)[on_box] for guide in guides)
        place = 2 * place / place.new_tensor(VEHICLE_BOX)
        angles = torch.cat([wave * place for wave in WAVES], dim=1)
        kinds = F.one_hot(kind[:, 0].long(), KINDS)
        drawn = place.new_zeros(*on_box.shape, 8)
        features = torch.cat([place, direction, paint, known, kinds, angles.sin(), angles.cos()], dim=1)
        drawn[on_box] = self.out(self.hidden(features)).to(drawn)
        return drawn.movedim(-1, 1)


class PixelHead(nn.Module):
    """A U-Net over single frames, with the tokens at its coarsest level. It starts by returning the sketch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        c = channels
        self.boxes = BoxPainter(2 * c)
        self.stem = nn.Conv2d(INPUTS, c, 2, 2)
        self.fine = Residual(c)
        self.middle = nn.Sequential(nn.Conv2d(c, 2 * c, 2, 2), Residual(2 * c))
        self.down = nn.Conv2d(2 * c, 2 * c, 2, 2)
        self.coarse = nn.Sequential(Residual(2 * c), nn.Conv2d(2 * c, 8 * c, 1), nn.PixelShuffle(2))
        self.up = nn.Sequential(Residual(2 * c), nn.Conv2d(2 * c, 4 * c, 1), nn.PixelShuffle(2))
        self.last = nn.Sequential(Residual(c), nn.ReLU())
        self.out = zeroed(nn.Conv2d(c, 4 * 6, 3, padding=1))

    def forward(
        self, tokens: Float[Tensor, "image twice_channels row column"], noisy: NoisyImages, sketch: Sketch
    ) -> Images:
        clarity = noisy.signal / (noisy.signal + noisy.noise)
        inputs = [
            noisy.surprise(sketch.colours),
            2 * sketch.colours,
            2 * sketch.repainting,
            sketch.visibility,
            (4 * clarity - 1).expand_as(sketch.visibility),
            clarity * sketch.visibility,
            *sketch.notes,
        ]
        stacked = torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last)
        fine = self.fine(F.conv2d(stacked, self.stem.weight[:, : stacked.shape[1]], self.stem.bias, stride=2))
        middle = self.middle(fine)
        middle = middle + self.coarse(self.down(middle) + tokens)
        fine = fine + self.up(middle)
        outputs = F.pixel_shuffle(self.out(self.last(fine)), 2).float()
        added, dropped, repainted, log_spread = outputs.split([3, 1, 1, 1], dim=1)
        guess = (1 - dropped) * sketch.colours + added + 4 * repainted * sketch.repainting
        return noisy.posterior_mean(guess, (0.1 * (3 * (log_spread / 1.5).tanh()).exp()) ** 2)
