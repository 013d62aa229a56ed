"""The Muon optimiser, for matrices and convolution kernels, whole or sharded.

Among several workers each matrix has one owner, which gathers it, orthogonalises it, and sends each worker its rows.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from codrive.pipeline.train.costs import muon_flops
from codrive.pipeline.train.tensors import local

LARGEST_STACK = 1 << 25  # numbers that a worker orthogonalises at once
Round = Sequence[Sequence[Tensor]]  # the weights that each worker owns in one exchange


class Muon(torch.optim.Optimizer):
    """Unlike torch's, it orthogonalises equal shapes as one batch, and not in bfloat16 on CPUs, which emulate it."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, momentum: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum, "share": 1.0})
        self.state.update({weight: {"momentum": torch.zeros_like(weight)} for weight in self.param_groups[0]["params"]})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        sharded = isinstance(weights[0], DTensor)
        for owned in rounds(weights, dist.get_world_size() if sharded else 1):
            in_order = [weight for own in owned for weight in own]
            directions = [self._direction(weight, group["momentum"]) for weight in in_order]
            updates = _by_owners(directions, owned) if sharded else _orthogonalised_by_shape(directions)
            for weight, update in zip(in_order, updates, strict=True):
                size = 0.2 * max(_sides(weight)) ** 0.5  # makes the step about as large as AdamW's
                own = local(weight)
                own.mul_(1 - group["lr"] * group["weight_decay"])
                own.add_(update.reshape(own.shape), alpha=-group["lr"] * size)

    def _direction(self, weight: Any, momentum: float) -> Tensor:
        """This worker's rows of the gradient with Nesterov's momentum."""
        gradient = local(weight.grad)
        average = local(self.state[weight]["momentum"]).lerp_(gradient, 1 - momentum)
        direction = gradient.lerp(average, momentum).flatten(1)
        return direction.bfloat16() if direction.is_cuda else direction


def _sides(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight.shape[1:].numel()


def rounds(weights: Sequence[Tensor], workers: int) -> Iterable[Round]:
    """The costliest matrix goes to the least busy worker, and so on. Every worker computes the same answer."""
    loads = [(0.0, worker) for worker in range(workers)]
    stacks: list[list[list[Tensor]]] = [[[]] for _ in range(workers)]
    for weight in sorted(weights, key=lambda weight: (-muon_flops(*_sides(weight)), _sides(weight))):
        load, worker = loads[0]
        heapq.heapreplace(loads, (load + muon_flops(*_sides(weight)), worker))
        own = stacks[worker]
        if own[-1] and sum(map(torch.numel, own[-1])) + weight.numel() > LARGEST_STACK:
            own.append([])
        own[-1].append(weight)
    return zip_longest(*stacks, fillvalue=[])


def _by_owners(directions: list[Tensor], owned: Round) -> list[Tensor]:
    """From this worker's rows of every matrix of the round, to its rows of their orthogonalised forms."""
    workers = len(owned)
    rank = dist.get_rank()
    some: Any = next(weight for own in owned for weight in own)
    shards = some.device_mesh.size(-1)
    mine = owned[rank]

    def sizes(weights: Sequence[Tensor], worker: int) -> list[int]:
        """How many numbers of each weight that worker holds. FSDP splits the rows as `torch.chunk` does."""
        counts = []
        for rows, columns in map(_sides, weights):
            part = -(-rows // shards)
            counts.append(len(range(rows)[worker % shards * part :][:part]) * columns)
        return counts

    # An owner gathers from the workers that hold the same copy of the model as it does.
    copy = [worker for worker in range(workers) if worker // shards == rank // shards]
    remaining = iter(directions)
    by_owner = [[next(remaining) for _ in own] for own in owned]
    gathered = _exchange(
        [by_owner[owner] if owner in copy else [] for owner in range(workers)],
        [sizes(mine, sender) if sender in copy else [] for sender in range(workers)],
        directions[0],
    )
    wholes = [
        torch.cat([gathered[sender][index] for sender in copy]).view(_sides(weight))
        for index, weight in enumerate(mine)
    ]
    results = [result.flatten() for result in _orthogonalised_by_shape(wholes)]

    shard_sizes = zip(*(sizes(mine, shard) for shard in range(shards)), strict=True)
    parts = [result.split(list(each)) for result, each in zip(results, shard_sizes, strict=True)]
    scattered = _exchange(
        [[each[worker % shards] for each in parts] for worker in range(workers)],
        [sizes(own, rank) for own in owned],
        directions[0],
    )
    return [update for from_owner in scattered for update in from_owner]


def _exchange(outgoing: list[list[Tensor]], incoming: list[list[int]], like: Tensor) -> list[Sequence[Tensor]]:
    """Send each worker its tensors, and receive from each flat ones of the given sizes."""
    sent = torch.cat([like.new_empty(0), *(tensor.flatten() for tensors in outgoing for tensor in tensors)])
    sent_totals = [sum(map(torch.numel, tensors)) for tensors in outgoing]
    totals = [sum(sizes) for sizes in incoming]
    dist.all_to_all_single(received := like.new_empty(sum(totals)), sent, totals, sent_totals)
    return [part.split(sizes) for part, sizes in zip(received.split(totals), incoming, strict=True)]


def _orthogonalised_by_shape(matrices: list[Tensor]) -> list[Tensor]:
    places = defaultdict(list)
    for place, matrix in enumerate(matrices):
        places[matrix.shape].append(place)
    results: dict[int, Tensor] = {}
    for alike in places.values():
        results.update(zip(alike, orthogonalised(torch.stack([matrices[place] for place in alike])), strict=True))
    return [results[place] for place in range(len(matrices))]


def orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x
