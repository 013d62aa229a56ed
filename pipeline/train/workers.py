"""Which worker takes which samples of a batch, so that the batch is the same on any number of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from codrive.pipeline.params.training import Training
from codrive.pipeline.train.costs import sequence_size

PATIENCE = timedelta(minutes=30)  # with a worker that is still loading. Every group needs it: none inherits it.


@dataclass(frozen=True)
class BatchShare:
    """A worker with no sample for a round repeats one with weight 0, to keep in step with the others."""

    rounds: list[Sequence[int]]  # places in the batch
    weights: list[float]  # of each round's losses; over all workers they make the batch's mean
    group: dist.ProcessGroup | None  # the workers that have the same samples


class TrainingWorkers:
    def __init__(self, training: Training, heads: int, device: torch.device) -> None:
        self.training = training
        self.heads = heads
        self.device = device
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.groups: dict[int, dist.ProcessGroup | None] = {1: None}

    def share(self, batch: int) -> BatchShare:
        together = sequence_size(self.training, self.size, self.heads, batch)
        if together not in self.groups:
            self.groups[together] = dist.new_subgroups(together, timeout=PATIENCE)[0]
        places = range(self.rank // together, batch, self.size // together)
        most = math.ceil(batch * together / self.size)
        at_once = self.training.micro_batch or most
        rounds = [places[first : first + at_once] for first in range(0, most, at_once)]
        weights = [bool(own) / batch / together for own in rounds]
        return BatchShare([own or [0] for own in rounds], weights, self.groups[together])

    def summed(self, *values: float) -> list[float]:
        total = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.size > 1:
            dist.all_reduce(total)
        return total.tolist()
