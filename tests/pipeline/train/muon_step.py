"""Under torchrun: two Muon steps on sharded weights, saved with each worker's arithmetic."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.flop_counter import FlopCounterMode

from codrive.pipeline.train import muon
from codrive.pipeline.train.sharding import _mesh
from codrive.pipeline.train.tensors import own_part, whole

# A few blocks' matrices; then a kernel, and rows that do not divide among the workers or leave one with none.
SHAPES = [*(4 * [(32, 32), (32, 32), (96, 32), (32, 96)]), (6, 2, 3, 3), (7, 20), (2, 16)]


def two_steps(mesh=None):
    torch.manual_seed(0)
    model = nn.Module()
    for index, shape in enumerate(SHAPES):
        model.register_parameter(f"weight{index}", nn.Parameter(torch.randn(shape)))
    if mesh:
        fully_shard(model, mesh=mesh)
    before = [whole(weight.detach()).clone() for weight in model.parameters()]
    optimizer = muon.Muon(model.parameters(), weight_decay=0.1, momentum=0.9)
    optimizer.param_groups[0]["lr"] = 0.05
    with FlopCounterMode(display=False) as counter:
        for _ in range(2):
            for weight in model.parameters():
                weight.grad = own_part(torch.randn(weight.shape), weight)
            optimizer.step()
    changes = [whole(weight.detach()) - old for weight, old in zip(model.parameters(), before, strict=True)]
    return changes, counter.get_total_flops()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    muon.LARGEST_STACK = 4096  # several rounds
    for shard in (4, 2, 1):
        result = two_steps(_mesh(torch.device("cpu"), 4, shard))
        torch.save(result, f"{sys.argv[1]}/{shard}-{dist.get_rank()}.pt")
    dist.destroy_process_group()
