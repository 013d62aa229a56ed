"""Local and global attention (equations 2, 3 and 23) with the camera branch, PRoPE (equation 6), for any backbone.

Each vehicle's rig is one batch entry, with its own copy of the condition tokens. Local attention is then ordinary
attention, global attention only adds the other rigs' keys, and causal attention is two calls. Nothing needs a mask.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from codrive.models.cameras import CameraTransforms
from codrive.models.rotary import Rotary, rotate

FEW_SCORES = 1 << 24  # up to here, plain products in bf16 train twice as fast on a CPU as its fused attention

Heads = Float[Tensor, "rig token head channel"]


class Projections(NamedTuple):
    """Each is [rig, time, token, head, channel] for video, and [rig, token, head, channel] for text."""

    query: Tensor
    key: Tensor
    value: Tensor


class Attended(NamedTuple):
    """Each has its queries' shape, with the heads joined."""

    video: Tensor
    camera: Tensor | None
    text: Tensor | None


class KeysAndValues(NamedTuple):
    video_keys: Heads
    video_values: Heads
    text_keys: Heads
    text_values: Heads

    def up_to(self, tokens: int) -> Self:
        return self._replace(video_keys=self.video_keys[:, :tokens], video_values=self.video_values[:, :tokens])

    def followed_by(self, later: Self) -> Self:
        return self._replace(
            video_keys=torch.cat([self.video_keys, later.video_keys], dim=1),
            video_values=torch.cat([self.video_values, later.video_values], dim=1),
        )


@dataclass
class ContextCache:
    """The keys and values of the context and the text. The first call that gets it fills it; later ones read it.

    It holds for one context, prompt and set of cameras, so guidance needs one for each prompt.
    """

    blocks: list[dict[str, KeysAndValues]] = field(default_factory=list)  # by branch
    conditions: Any = None
    layout: tuple[int, ...] | None = None  # of the call that filled it


@dataclass(frozen=True)
class AttentionPlan:
    """What one block attends to."""

    rigs_together: int  # 1 in local blocks (equation 2), the number of vehicles in global ones (equation 3)
    rotary: Rotary
    image: tuple[int, int]  # tokens in a view's height and width
    condition_lengths: tuple[int, ...] = ()  # real text tokens of each rig; they come first
    masks_padding: bool = False  # in place of cutting it off, so that shapes do not change with the text's length
    cameras: CameraTransforms | None = None
    camera_pool: int = 1
    context: int = 0  # the first frames, which like the text do not attend to the others
    cache: dict[str, KeysAndValues] | None = None
    recalls: bool = False  # the context and the text are in the cache, and not among the tokens

    def attend(self, video: Projections, text: Projections | None = None) -> Attended:
        """Attend in both branches. Text, if given, joins each under the same softmax. Heads do not mix."""
        shape = (*video.query.shape[:3], -1)
        frames = shape[1]
        query, key, value = (part.flatten(1, 2) for part in video)
        text_query, *of_text = text or (None, key[:, :0], value[:, :0])

        rotated = KeysAndValues(rotate(key, self.rotary), value, *of_text)
        output, text_output = self._branch("rope", rotate(query, self.rotary), text_query, rotated, frames)
        camera_output = None
        if (cameras := self.cameras) is not None:
            # PRoPE, equation 6: P Attention(P^T Q, P^-1 K, P^-1 V), without RoPE.
            keys = cameras.apply(self._pooled(key), cameras.key)
            values = cameras.apply(self._pooled(value), cameras.key)
            queries = cameras.apply(query, cameras.query)
            attended, _ = self._branch("camera", queries, None, KeysAndValues(keys, values, *of_text), frames)
            camera_output = cameras.apply(attended, cameras.output).reshape(shape)
        return Attended(output.reshape(shape), camera_output, None if text_output is None else text_output.flatten(2))

    def _pooled(self, features: Heads) -> Heads:
        """The mean of each square of tokens. They share a camera, so it may come before the camera's transform."""
        if self.camera_pool == 1:
            return features
        images = features.reshape(-1, *self.image, features[0, 0].numel()).permute(0, 3, 1, 2)
        means = F.avg_pool2d(images, self.camera_pool, ceil_mode=True).permute(0, 2, 3, 1)
        return means.reshape(len(features), -1, *features.shape[2:])

    # Else every length of text, and local and global blocks, would each compile anew.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _branch(
        self, name: str, query: Heads, text_query: Heads | None, seen: KeysAndValues, frames: int
    ) -> tuple[Heads, Heads | None]:
        """One branch's output for the video, and for the text if it has queries."""
        if self.recalls:
            assert self.cache is not None
            return self._over(query, self.cache[name].followed_by(seen)), None
        if not self.context:
            return self._with_text(query, text_query, seen)

        context_queries = query.shape[1] // frames * self.context
        context = seen.up_to(seen.video_keys.shape[1] // frames * self.context)
        if self.cache is not None:
            self.cache[name] = context
        early, text = self._with_text(query[:, :context_queries], text_query, context)
        return torch.cat([early, self._over(query[:, context_queries:], seen)], dim=1), text

    def _with_text(self, query: Heads, text_query: Heads | None, seen: KeysAndValues) -> tuple[Heads, Heads | None]:
        if text_query is None:
            return self._over(query, seen), None
        joint = self._over(torch.cat([query, text_query], dim=1), seen)
        return joint[:, : query.shape[1]], joint[:, query.shape[1] :]

    def _over(self, query: Heads, seen: KeysAndValues) -> Heads:
        together = self.rigs_together
        if together > 1 and self.cameras and self.cameras.neighbours:
            lengths = self.condition_lengths or (0,) * len(query)
            return _over_neighbours(query, seen, self.cameras.neighbours, lengths)
        if not seen.text_keys.shape[1]:  # a group of rigs is then one sequence
            groups = (part.reshape(len(part) // together, -1, *part.shape[2:]) for part in (query, *seen[:2]))
            return attention(*groups).reshape(query.shape)
        keys = _gather(seen.video_keys, seen.text_keys, together)
        values = _gather(seen.video_values, seen.text_values, together)
        video_keys = together * seen.video_keys.shape[1]
        real_keys = [video_keys + length for length in self.condition_lengths]
        if self.masks_padding:
            counts = torch.tensor(real_keys).to(keys.device, non_blocking=True)
            is_real = torch.arange(keys.shape[1], device=keys.device) < counts[:, None, None, None]
            return attention(query, keys, values, attn_mask=is_real)
        return _over_real_keys(query, keys, values, real_keys)


def attention(query: Heads, key: Heads, value: Heads, **options: Any) -> Heads:
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    trains_on_cpu = query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16
    if trains_on_cpu and not options and query.shape[:3].numel() * key.shape[2] <= FEW_SCORES:
        weights: Tensor = (query * query.shape[3] ** -0.5 @ key.mT).softmax(dim=3, dtype=query.dtype)
        return (weights @ value).transpose(1, 2)
    return F.scaled_dot_product_attention(query, key, value, **options).transpose(1, 2)


def _gather(video: Heads, text: Heads, together: int) -> Heads:
    """For each rig: the video tokens of its whole group, then its own text."""
    group = video.reshape(-1, 1, together * video.shape[1], *video.shape[2:]).expand(-1, together, -1, -1, -1)
    return torch.cat([group, text.unflatten(0, (-1, together))], dim=2).flatten(0, 1)


def _over_neighbours(
    query: Heads, seen: KeysAndValues, neighbours: tuple[tuple[int, ...], ...], lengths: tuple[int, ...]
) -> Heads:
    """One call for each rig, over its neighbours' video tokens and its own real text."""
    outputs = []
    for rig, (near, length) in enumerate(zip(neighbours, lengths, strict=True)):
        keys = torch.cat([*(seen.video_keys[other] for other in near), seen.text_keys[rig, :length]])
        values = torch.cat([*(seen.video_values[other] for other in near), seen.text_values[rig, :length]])
        outputs.append(attention(query[rig, None], keys[None], values[None]))
    return torch.cat(outputs)


def _over_real_keys(query: Heads, key: Heads, value: Heads, real_keys: list[int]) -> Heads:
    """One fused call for each run of rigs with equally many real keys."""
    runs = [(real, len(list(rigs))) for real, rigs in groupby(real_keys)]
    sizes = [size for _, size in runs]
    parts = zip(runs, query.split(sizes), key.split(sizes), value.split(sizes), strict=True)
    outputs = [attention(queries, keys[:, :real], values[:, :real]) for (real, _), queries, keys, values in parts]
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
