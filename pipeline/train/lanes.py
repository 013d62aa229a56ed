"""The samples of one step, side by side on a CPU's cores."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor


def side_by_side[Sample, Extra](
    loss_of: Callable[[Sequence[Sample]], tuple[Tensor, Extra]],
    samples: Sequence[Sample],
    lanes: int,
    weights: Iterable[Tensor],
) -> list[tuple[float, Extra]]:
    """Each lane's loss. Gradients, if enabled, are added to the weights in the lanes' order, so that runs repeat."""
    trains = torch.is_grad_enabled()
    count = min(lanes, len(samples))
    if count == 1:
        loss, extra = loss_of(samples)
        if trains:
            loss.backward()
        return [(loss.item(), extra)]

    weights = list(weights)

    def run(own: Sequence[Sample]) -> tuple[float, Extra, Sequence[Tensor | None]]:
        torch.set_num_threads(lanes // count)
        with torch.set_grad_enabled(trains):
            loss, extra = loss_of(own)
        gradients = torch.autograd.grad(loss, weights, allow_unused=True) if trains else [None] * len(weights)
        return loss.item(), extra, gradients

    results = list(_threads(count).map(run, [samples[lane::count] for lane in range(count)]))
    torch.set_num_threads(lanes)
    for _, _, gradients in results:
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                # Fused optimisers need a gradient to be laid out as its weight is.
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                weight.grad += gradient
    return [(loss, extra) for loss, extra, _ in results]


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)
