"""The `wan` preset's memory at full size, traced on tensors that have shapes and no contents, against `estimate`."""

import weakref
from collections.abc import Iterator
from typing import Any

import diffusers
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.gpu_check.work import PresetTrainer, random_scene
from benchmarks.measure import Result
from codrive.models.backbones.wan import Wan
from codrive.models.catalogue import WAN
from codrive.models.flow import velocity
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.params.root import Params
from codrive.pipeline.train.costs import VISITING_GIGABYTES
from codrive.pipeline.train.estimate import Estimate, estimates, shapes_of
from codrive.pipeline.train.model import empty_model
from codrive.pipeline.train.selection import model_for

CARD = 24
LIMIT = 22
CPU = torch.device("cpu")


class MemoryTrace(TorchDispatchMode):
    """The most bytes that tensors made within it hold at once. A kernel's own scratch space is not seen."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live: set[int] = set()
        self.held = 0
        self.peak = 0

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.device == CPU:
                self._watch(tensor.untyped_storage())
        return result

    def _watch(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self.live:
            self.live.add(id(storage))
            self.held += storage.nbytes()
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key: int, size: int) -> None:
        self.live.remove(key)
        self.held -= size


def _empty_vae() -> Any:
    with torch.device("meta"):
        return diffusers.AutoencoderKLWan(**WAN.vae, latents_mean=48 * [0.0], latents_std=48 * [1.0])


def _allocated(module: Any, dtype: torch.dtype | None = None) -> Any:
    """Like `to_empty`, which cannot make fake tensors."""
    for part in module.modules():
        for name, weight in part.named_parameters(recurse=False):
            empty = torch.empty(weight.shape, dtype=dtype or weight.dtype)
            setattr(part, name, torch.nn.Parameter(empty, weight.requires_grad))
    return module


def _config(params: Params, stages: int) -> dict[str, Any]:
    options = model_for(list(params.train.stages.values())[:stages], params)["options"]
    return {"backbone": dict(WAN.denoiser), "family": "wan", **options}


def trace_training(params: Params, estimate: Estimate) -> float:
    """GB, over two samples whose gradients add up, the optimiser's step, and a preview."""
    task = max(estimate.stage.tasks, key=lambda task: task.vehicles)
    shape = shapes_of(estimate.phase, params)[-1]
    config = _config(params, list(params.train.stages).index(estimate.name) + 1)
    model = empty_model(config, params.train.recipe.lora_rank, torch.bfloat16)
    vae = _empty_vae()
    with FakeTensorMode(allow_non_fake_inputs=True), MemoryTrace() as trace:
        trainer = PresetTrainer(_allocated(model), params, half=True)
        previews = 0 < params.runtime.training.preview_every <= estimate.stage.total_steps
        if previews:
            _allocated(vae, torch.bfloat16)  # it stays loaded after the first one
        views = 3 if task.views == "all" else 1
        latents, conditions = random_scene(trainer.model, task.vehicles, views, shape, estimate.stage.cameras)
        for _ in range(2):
            trainer.accumulate(latents, conditions)
        trainer.update()
        if previews:
            with torch.no_grad():
                Wan.decode_view(vae, latents[0, 0, :1, :, :3])  # it works a frame at a time
    return float(trace.peak / 1e9)


@torch.no_grad()
def trace_generation(params: Params) -> float:
    """GB, with the text encoder's largest layer as if it were there throughout."""
    shape = shapes_of(params.train.stage4, params)[-1]
    model = empty_model(_config(params, 5), 0, torch.bfloat16)
    vae = _empty_vae()
    with FakeTensorMode(allow_non_fake_inputs=True), MemoryTrace() as trace:
        _allocated(model, torch.bfloat16)
        _allocated(vae, torch.bfloat16)
        pixels = torch.empty(6, 3, shape.frames, shape.height, shape.width)  # the recording, for its loss
        Wan.encode_view(vae, pixels[:1])
        latents, conditions = random_scene(model, 2, 3, shape)
        with torch.autocast("cpu", torch.bfloat16):
            velocity(model, latents, latents.new_ones(1), conditions)
        Wan.decode_view(vae, latents[0, 0, :1])
    return float(trace.peak / 1e9 + VISITING_GIGABYTES)


def run() -> Iterator[Result]:
    params = validated(preset("wan"), "wan")
    for estimate in estimates(params, CARD):
        traced = trace_training(params, estimate)
        yield Result(f"wan, {estimate.name}: traced memory", traced, LIMIT, "GB", target=1)
        error = 100 * abs(estimate.gigabytes / traced - 1)
        yield Result(f"wan, {estimate.name}: error of the estimate, {estimate.gigabytes:.1f} GB", error, 15, "%", 1)
    yield Result("wan, generation: traced memory", trace_generation(params), LIMIT, "GB", target=1)
