"""Splitting a model's weights across workers with FSDP2. The model knows nothing of it."""

from typing import Any

import torch
import torch.distributed as dist

from codrive.pipeline.params.training import Training
from codrive.pipeline.train.costs import shard_size


def distribute(model: Any, training: Training, device: torch.device, half: bool) -> None:
    if training.recompute:
        model.enable_gradient_checkpointing()
    if training.compile:
        for block in model.layers:
            block.forward = torch.compile(block.forward)  # not the module, so that FSDP's hooks stay outside
    if not dist.is_initialized() or (workers := dist.get_world_size()) == 1:
        return
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    size = shard_size(training, workers)
    names, sizes = (("shard",), (size,)) if size == workers else (("copy", "shard"), (workers // size, size))
    mesh = dist.device_mesh.init_device_mesh(device.type, sizes, mesh_dim_names=names)
    # Inputs keep their types: flow times and poses would not survive bf16.
    policy = MixedPrecisionPolicy(torch.bfloat16 if half else None, torch.float32, cast_forward_inputs=False)
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=True)
