"""Splitting a model's weights across workers with FSDP2. The model knows nothing of it."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from codrive.models.critic import Critic
from codrive.pipeline.params.training import Training
from codrive.pipeline.train.costs import shard_size
from codrive.pipeline.train.workers import PATIENCE

# Rigs, batch sizes, validation and previews each add variants of a block. Past its limit of 8, torch stops compiling.
COMPILED_VARIANTS = 64


def distribute(model: Any, training: Training, device: torch.device, half: bool) -> None:
    model.caption_bucket = training.caption_bucket
    if training.recompute:
        model.enable_gradient_checkpointing()
    if training.compile:
        for block in model.layers:
            block.forward = _compiled(block.forward)  # not the module, so that FSDP's hooks stay outside
    if not dist.is_initialized() or (workers := dist.get_world_size()) == 1:
        return
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = _mesh(device, workers, shard_size(training, workers))
    # Inputs keep their types: flow times and poses would not survive bf16.
    policy = MixedPrecisionPolicy(torch.bfloat16 if half else None, torch.float32, cast_forward_inputs=False)
    critics = [module for module in model.children() if isinstance(module, Critic)]  # called after the model
    for module in (*model.layers, *critics, model):
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=True)


def _compiled(forward: Any) -> Any:
    """The limit is set for each call, as torch's settings belong to a thread and CUDA recomputes in another."""
    compiled = torch.compile(forward)

    def call(*arguments: Any) -> Any:
        with torch._dynamo.config.patch(recompile_limit=COMPILED_VARIANTS):
            return compiled(*arguments)

    return call


def _mesh(device: torch.device, workers: int, size: int) -> DeviceMesh:
    """Runs of `size` workers share one copy. The groups are made here, since a mesh's own give up after ten minutes."""
    if size == workers:
        return DeviceMesh.from_group(dist.group.WORLD, device.type, mesh_dim_names=("shard",))  # type: ignore[arg-type]
    ranks = torch.arange(workers).view(-1, size)
    groups: list[Any] = [
        dist.new_subgroups_by_enumeration(rows.tolist(), timeout=PATIENCE)[0] for rows in (ranks.T, ranks)
    ]
    return DeviceMesh.from_group(groups, device.type, ranks, mesh_dim_names=("copy", "shard"))
