"""Sequence parallelism: workers share a sample, by tokens outside attention and by heads within it.

One exchange serves both attention branches. The few condition tokens are on every worker.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from codrive.models.attention import AttentionPlan, CoDriveAttention, Heads


class _Exchange(torch.autograd.Function):
    """Sends entry i of the first axis to worker i. It is its own adjoint."""

    @staticmethod
    def forward(context: Any, parts: Tensor, group: dist.ProcessGroup) -> Tensor:
        context.group = group
        parts = parts.contiguous()
        dist.all_to_all_single(received := torch.empty_like(parts), parts, group=group)
        return received

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _Exchange.apply(gradients[0], context.group), None


def _own_tokens(tokens: Tensor, group: dist.ProcessGroup) -> Tensor:
    return _in_parts(tokens, group.size())[group.rank()].clone()


def _in_parts(tokens: Tensor, count: int) -> Tensor:
    padded = F.pad(tokens, (0, 0) * (tokens.ndim - 2) + (0, -tokens.shape[1] % count))
    return cast(Tensor, padded.unflatten(1, (count, -1))).movedim(1, 0)


def _from_all(tensor: Tensor, group: dist.ProcessGroup) -> Tensor:
    return cast(Tensor, _Exchange.apply(tensor.expand(group.size(), *tensor.shape), group))


class SharedAttention(CoDriveAttention):
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group

    def attend(
        self, video: list[Heads], text: list[Heads], plan: AttentionPlan, rotary: Tensor
    ) -> tuple[list[Heads], Heads]:
        group = self.group
        workers = self.group.size()
        received = _Exchange.apply(
            rearrange(video, "qkv rig token (w head) c -> w qkv rig token head c", w=workers), group
        )
        video = list(rearrange(received, "w qkv rig token head c -> qkv rig (w token) head c")[:, :, : rotary.shape[1]])
        branches, own_text = super().attend(
            video, [part.chunk(workers, 2)[group.rank()] for part in text], plan, rotary
        )
        received = _Exchange.apply(torch.stack([_in_parts(branch, workers) for branch in branches], dim=1), group)
        return (
            list(rearrange(received, "w branch rig token head c -> branch rig token (w head) c")),
            rearrange(_from_all(own_text, group), "w rig token head c -> rig token (w head) c"),
        )


@contextmanager
def sharing_samples(model: Any, group: dist.ProcessGroup | None) -> Iterator[None]:
    """All workers of the group give the same inputs and get the same output. Their gradients sum to that of the sum."""
    if group is None:
        yield
        return

    def split(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return _own_tokens(inputs[0], group), *inputs[1:]

    def join(_: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        video = rearrange(_from_all(outputs[0], group), "w rig token c -> rig (w token) c")
        return video[:, : inputs[-1].shape[1]], outputs[1]

    blocks = model.transformer_blocks
    hooks = blocks[0].register_forward_pre_hook(split), blocks[-1].register_forward_hook(join)
    for block in blocks:
        block.attn.set_processor(SharedAttention(group))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for block in blocks:
            block.attn.set_processor(CoDriveAttention())
