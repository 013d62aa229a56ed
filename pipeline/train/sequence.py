"""Sequence parallelism: workers share a sample, by each frame's tokens outside attention and by heads within it.

One exchange serves both attention branches. The few condition tokens are on every worker.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from codrive.models.attention import Attended, AttentionPlan, Projections
from codrive.models.backbones.family import Tokens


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


def _in_parts(tokens: Tokens, count: int) -> Tensor:
    """Each frame's tokens in equal parts, filled up with zeros, on a new first axis."""
    padded = F.pad(tokens, (0, 0, 0, -tokens.shape[2] % count))
    return cast(Tensor, padded.unflatten(2, (count, -1))).movedim(2, 0)


def _from_all(tensor: Tensor, group: dist.ProcessGroup) -> Tensor:
    return cast(Tensor, _Exchange.apply(tensor.expand(group.size(), *tensor.shape), group))


def _tokens_a_frame(plan: AttentionPlan, frames: int) -> int:
    return plan.rotary.shape[1] // frames


@dataclass(frozen=True, kw_only=True)
class SharedPlan(AttentionPlan):
    group: dist.ProcessGroup

    def attend(self, video: Projections, text: Projections | None = None) -> Attended:
        group = self.group
        workers = group.size()
        tokens = _tokens_a_frame(self, video.query.shape[1])
        by_heads = rearrange(list(video), "qkv rig t token (w head) c -> w qkv rig t token head c", w=workers)
        received = rearrange(_Exchange.apply(by_heads, group), "w qkv rig t token head c -> qkv rig t (w token) head c")
        own_text = text and Projections(*(part.chunk(workers, dim=2)[group.rank()] for part in text))
        own = super().attend(Projections(*received[:, :, :, :tokens]), own_text)

        branches = [_in_parts(branch, workers) for branch in (own.video, own.camera) if branch is not None]
        received = _Exchange.apply(torch.stack(branches, dim=1), group)
        outputs = rearrange(received, "w branch rig t token c -> branch rig t token (w c)")
        return Attended(
            outputs[0],
            None if own.camera is None else outputs[1],
            None if own.text is None else rearrange(_from_all(own.text, group), "w rig token c -> rig token (w c)"),
        )


@contextmanager
def sharing_samples(model: Any, group: dist.ProcessGroup | None) -> Iterator[None]:
    """All workers of the group give the same inputs and get the same output. Their gradients sum to that of the sum."""
    if group is None:
        yield
        return

    def split(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return _in_parts(inputs[0], group.size())[group.rank()].clone(), *inputs[1:]

    def share(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return *inputs[:-1], SharedPlan(**vars(inputs[-1]), group=group)

    def join(_: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        video = rearrange(_from_all(outputs[0], group), "w rig t token c -> rig t (w token) c")
        return video[:, :, : _tokens_a_frame(inputs[-1], video.shape[1])], outputs[1]

    with ExitStack() as hooks:
        hooks.enter_context(model.layers[0].register_forward_pre_hook(split))
        hooks.enter_context(model.layers[-1].register_forward_hook(join))
        for block in model.layers:
            hooks.enter_context(block.register_forward_pre_hook(share))
        yield
