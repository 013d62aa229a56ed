"""The loss of a step of a free drive. The longer the model has invented its street, the less the recording is the
one right picture, and the more it is only an example of how a street looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.critic import Critic
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.train.likeness import PAIRED_LEVELS, FeatureLevels, ImageBatch, unlike_in_place, unlike_in_texture
from codrive.pipeline.train.loss import huber

LAYOUT_SIDE = 16  # pixels; at this size even an invented street should be like the recorded one
TEXTURE_WEIGHT = 0.5
PATCH_WEIGHT = 1.5
CRITIC_WEIGHT = 0.1
JITTER = 4, 8  # rows and columns; on a fixed grid, ResNet's strides would teach the model a chequerboard

type Steps = Float[Tensor, "batch camera frame channel height width"]
type Losses = Float[Tensor, " batch"]


@dataclass(frozen=True)
class FreeLoss:
    levels: FeatureLevels
    critic: Critic
    latent_scale: float
    box_weight: float
    realism: float

    def of_guess(self, ours: Steps, theirs: Steps, on_box: Steps, seeds: Sequence[int]) -> Losses:
        """The first pass sees nothing but noise, and learns the mean picture."""
        pixels = _means(huber(ours - theirs) * (1 + self.box_weight * on_box), len(ours))
        excerpts = _excerpts(ours, seeds), _excerpts(theirs, seeds)
        features = (self.levels(images, PAIRED_LEVELS) for images in excerpts)
        return pixels + _means(unlike_in_place(*excerpts, *features), len(ours))

    def of_final(
        self, ours: Steps, theirs: Steps, on_box: Steps, seeds: Sequence[int], step_seed: int, trust: Losses
    ) -> Losses:
        """Road users are commanded, so they are always held to the recording."""
        count = len(ours)
        error = ours - theirs
        pixels = _means(huber(error) * (trust.view(-1, 1, 1, 1, 1, 1) + self.box_weight * on_box), count)
        layout = _means(huber(F.avg_pool2d(error.flatten(0, 2), LAYOUT_SIDE, ceil_mode=True)), count)
        own, other = _excerpts(ours, seeds), _excerpts(theirs, seeds)
        own_features, other_features = self.levels(own), self.levels(other)
        in_place = _means(unlike_in_place(own, other, own_features, other_features), count)

        generator = torch.Generator().manual_seed(step_seed)
        texture = PATCH_WEIGHT * unlike_in_texture(F.pixel_unshuffle(own, 2), F.pixel_unshuffle(other, 2), generator)
        for a, b in zip(own_features, other_features, strict=True):
            scale = b.reshape(len(texture), -1).mean(dim=1)
            texture = texture + TEXTURE_WEIGHT / len(own_features) * unlike_in_texture(a, b, generator) / scale
        contest = self.critic(own_features[1:], other_features[1:], self.realism * CRITIC_WEIGHT)
        return pixels + trust * in_place + (1 - trust) * layout + _means(self.realism * texture + contest, count)


def _means(costs: Tensor, samples: int) -> Losses:
    return costs.reshape(samples, -1).mean(dim=1)


def _excerpts(steps: Steps, seeds: Sequence[int]) -> ImageBatch:
    """Two consecutive frames of each camera, which halves the cost, cut a little smaller at a random place."""
    frames, _, height, width = steps.shape[2:]
    parts = []
    for cameras, seed in zip(steps, seeds, strict=True):
        first, top, left = random_stream(seed, "excerpt").integers([frames - 1, *JITTER])
        parts.append(cameras[:, first : first + 2, :, top : top + height - JITTER[0], left : left + width - JITTER[1]])
    return torch.cat(parts).flatten(0, 1)
