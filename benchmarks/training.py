"""A training step against the literal block, on a local and a global block with random weights.

On a GPU it runs at the real width, at the shape of each of the paper's phases. On a CPU it runs small shapes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.inputs import inputs_for, scattered_cameras
from benchmarks.literal import make_literal
from benchmarks.measure import DEVICE, ON_GPU, Result, peak_megabytes, seconds
from benchmarks.stock import NARROW, relative_error, stock_denoiser
from codrive.models import CoDriveTransformer
from codrive.models.catalogue import CATALOGUE
from codrive.models.sizes import latent_frames
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.params.training import Shape
from codrive.pipeline.train.costs import Dimensions
from codrive.pipeline.train.estimate import shapes_of
from codrive.pipeline.train.meter import matrix_rate


@dataclass(frozen=True)
class TrainingCase:
    name: str
    vehicles: int
    views: int
    shape: Shape
    cameras: bool = True


def phases(preset_name: str) -> Iterator[TrainingCase]:
    params = validated(preset(preset_name), preset_name)
    for name, stage in params.train.stages.items():
        task = stage.tasks[0]
        views = 3 if task.views == "all" else 1
        for number, phase in enumerate(stage.phases, start=1):
            yield TrainingCase(f"{name}.{number}", task.vehicles, views, shapes_of(phase, params)[-1], stage.cameras)


def step(model: Any, arguments: dict[str, Any], half: bool) -> Tensor:
    with torch.autocast(DEVICE.type, torch.bfloat16, half):
        output: Tensor = model(**arguments).sample.float()
    if output.requires_grad:
        output.square().mean().backward()
        model.zero_grad()
    return output.detach()


def two_blocks(family: str, **changes: Any) -> tuple[Any, CoDriveTransformer]:
    """The stock model and ours on the same weights, with a camera branch that is not silent."""
    stock = stock_denoiser(family, num_layers=2, **changes)
    ours = CoDriveTransformer.from_backbone(stock)
    for name, weight in ours.named_parameters():
        if name.endswith("to_camera_out.weight"):
            torch.nn.init.normal_(weight, std=0.02)
    return stock, ours


def compare(stock: Any, ours: CoDriveTransformer, case: TrainingCase) -> Iterator[Result]:
    family = ours.config["family"]
    sizes = Dimensions.of_backbone(CATALOGUE[family], stock.config)
    frames = latent_frames(case.shape.frames)
    rows = case.shape.height // sizes.patch
    columns = case.shape.width // sizes.patch
    rig_tokens = case.views * frames * rows * columns
    own_inputs, their_inputs = inputs_for(family, frames, rows, case.vehicles * case.views * columns)
    cameras = scattered_cameras(frames, case.vehicles, case.views)
    make_literal(stock, ours, cameras, (rows, columns), case.cameras)
    rig = {"vehicles": case.vehicles, "views": case.views, "cameras": cameras if case.cameras else None}
    mine = partial(step, ours, own_inputs | rig)
    name = f"{family}, training step, {case.name}, {case.vehicles * rig_tokens:,} tokens"

    with torch.no_grad():
        exact = mine(False)
        rounding = relative_error(mine(True), exact)
    rivals = partial(mine, ON_GPU), partial(step, stock, their_inputs, ON_GPU)
    rivals[0]()
    try:
        # HunyuanVideo's literal block shares one copy of the text between the vehicles, so two agree less closely.
        shares_text = case.vehicles > 1 and sizes.text_path == "joint"
        assert relative_error(rivals[1](), exact) < (0.05 if ON_GPU or shares_text else 1e-4)
        fast, slow = seconds(*rivals, rounds=3)
        memory = peak_megabytes(rivals[1])
    except torch.OutOfMemoryError:
        print(f"{name}: the literal block runs out of memory")
        (fast,) = seconds(rivals[0], rounds=3)
        slow = memory = float("inf")
    yield Result(f"{name}: time", fast, slow, "s", target=2)
    target = 2 if case.vehicles > 1 and family == "hunyuan" else None
    yield Result(f"{name}: memory", peak_megabytes(rivals[0]), memory, "MB", target)
    flops = sizes.forward_flops(case.vehicles, rig_tokens, case.cameras, 0.5).of_step(lora=False)
    ideal = flops / matrix_rate(DEVICE, torch.bfloat16 if ON_GPU else torch.float32)
    yield Result(f"{name}: against the matrix rate", fast, ideal, "s", target=0.5 if ON_GPU else 0.6)
    yield Result(f"{name}: error of bf16, against 2%", 100 * rounding, 2, "%", target=1)


def run() -> Iterator[Result]:
    small = Shape(frames=13, height=96, width=160)
    on_cpu = [
        TrainingCase("three views", 1, 3, small),
        TrainingCase("six views", 2, 3, small),
        TrainingCase("six views", 2, 3, Shape(frames=17, height=192, width=320)),
    ]
    models = two_blocks("hunyuan", **({} if ON_GPU else NARROW["hunyuan"]))
    for case in phases("paper") if ON_GPU else on_cpu:
        yield from compare(*models, case)
