"""A training step against the literal block, on a local and a global block with random weights.

On a GPU it runs at the real width, at the shape of each of the paper's phases. On a CPU it runs two small shapes.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from diffusers import HunyuanVideo15Transformer3DModel
from einops import repeat
from scipy.spatial.transform import Rotation
from torch import Tensor

from benchmarks.inputs import stock_inputs
from benchmarks.literal import LiteralAttention
from benchmarks.measure import DEVICE, ON_GPU, Result, peak_megabytes, seconds
from codrive.models import Cameras, CoDriveTransformer
from codrive.models.cameras import invert_rigid, rebase
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Shape, Task
from codrive.pipeline.train.costs import Dimensions
from codrive.pipeline.train.meter import matrix_rate
from codrive.pipeline.train.model import empty_model
from codrive.pipeline.train.optimizers import Updater

TrainingCase = tuple[str, Task, Shape, bool]


def phases(params: Params) -> Iterator[TrainingCase]:
    whole = Shape(frames=params.clips.frames, height=params.clips.height, width=params.clips.width)
    for name, stage in params.train.stages.items():
        for number, phase in enumerate(stage.phases, start=1):
            yield f"{name}.{number}", stage.tasks[0], (phase.shapes or [whole])[-1], stage.cameras


def inputs(task: Task, shape: Shape) -> tuple[dict[str, Tensor], Cameras]:
    rig = (task.vehicles, 3 if task.views == "all" else 1)
    frames = shape.frames // 4 + 1
    poses = torch.eye(4, dtype=torch.float64).repeat(1, frames, *rig, 1, 1)
    poses[..., :3, 3] = 10 * torch.randn(1, frames, *rig, 3)
    poses[..., :3, :3] = torch.tensor(Rotation.random(poses[..., 0, 0].numel(), 0).as_matrix()).view(
        1, frames, *rig, 3, 3
    )
    cameras = Cameras(poses, torch.eye(3, dtype=torch.float64).repeat(1, *rig, 1, 1))
    return stock_inputs(frames, shape.height // 16, rig[0] * rig[1] * shape.width // 16), cameras


def make_literal(stock: Any, ours: CoDriveTransformer, cameras: Cameras, shape: Shape, with_cameras: bool) -> None:
    poses = rebase(cameras.world_from_camera)[0].to(DEVICE)
    poses[..., :3, 3] /= ours.config["translation_scale"]
    grid = {"h": shape.height // 16, "w": shape.width // 16}
    projection = repeat(invert_rigid(poses), "t n m i j -> (t h n m w) i j", **grid)
    vehicle = repeat(
        torch.arange(poses.shape[1], device=DEVICE), "n -> (t h n m w)", t=len(poses), m=poses.shape[2], **grid
    )
    for index, (theirs, own) in enumerate(zip(stock.transformer_blocks, ours.transformer_blocks, strict=True)):
        local = poses.shape[1] > 1 and not ours.is_global(index)
        camera_out = own.attn.to_camera_out if with_cameras else None
        theirs.attn.set_processor(LiteralAttention(camera_out, projection, vehicle if local else None))


def step(model: Any, arguments: dict[str, Any], half: bool) -> Tensor:
    with torch.autocast(DEVICE.type, torch.bfloat16, half):
        output: Tensor = model(**arguments).sample.float()
    if output.requires_grad:
        output.square().mean().backward()
        model.zero_grad()
    return output.detach()


def error(output: Tensor, reference: Tensor) -> float:
    return float((output - reference).norm() / reference.norm())


def compare(stock: Any, ours: CoDriveTransformer, case: TrainingCase) -> Iterator[Result]:
    name, task, shape, with_cameras = case
    arguments, cameras = inputs(task, shape)
    make_literal(stock, ours, cameras, shape, with_cameras)
    rig = dict(zip(("vehicles", "views"), cameras.intrinsics.shape[1:3], strict=True))
    mine = partial(step, ours, {**arguments, **rig, "cameras": cameras if with_cameras else None})
    theirs = partial(step, stock, arguments)
    sizes = Dimensions.of_config(stock.config)
    name = f"training step, {name}, {task.vehicles * sizes.rig_tokens(task, shape):,} tokens"
    with torch.no_grad():
        exact = mine(False)
        rounding = error(mine(True), exact)
    rivals = partial(mine, ON_GPU), partial(theirs, ON_GPU)
    try:
        # The literal block shares one copy of the text between the vehicles, so two agree less closely than one.
        assert error(rivals[1](), exact) < (0.05 if ON_GPU or task.vehicles > 1 else 1e-4)
        rivals[0]()
        fast, slow = seconds(*rivals, rounds=3)
        memory = peak_megabytes(rivals[1])
    except torch.OutOfMemoryError:
        print(f"{name}: the literal block runs out of memory")
        (fast,) = seconds(rivals[0], rounds=3)
        slow = float("inf")
        memory = float("inf")
    yield Result(f"{name}: time", fast, slow, "s", target=2)
    yield Result(f"{name}: memory", peak_megabytes(rivals[0]), memory, "MB", target=2 if task.vehicles > 1 else None)
    flops = 3 * sizes.forward_flops(task.vehicles, sizes.rig_tokens(task, shape), with_cameras, 0.5)
    ideal = flops / matrix_rate(DEVICE, torch.bfloat16 if ON_GPU else torch.float32)
    yield Result(f"{name}: against the matrix rate", fast, ideal, "s", target=0.5 if ON_GPU else 0.6)
    yield Result(f"{name}: error of bf16, against 2%", 100 * rounding, 2, "%", target=1)


def lora_memory() -> Result:
    """A whole step of the full-size model in the `lora` preset's largest phase, without the encoders."""
    params = validated(preset("lora"), "lora")
    _, task, shape, _ = max(phases(params), key=lambda case: case[1].vehicles)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model = empty_model({"backbone": {}}, params.train.recipe.lora_rank, torch.bfloat16).to_empty(device=DEVICE)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.01)
    model.enable_gradient_checkpointing()
    updater = Updater(model, params.train.recipe)
    arguments, cameras = inputs(task, shape)
    with torch.autocast("cuda", torch.bfloat16):
        model(**arguments, cameras=cameras).sample.float().square().mean().backward()
    updater.update(0, 1e-4)
    return Result(
        "lora's largest phase: memory, against 80 GB", torch.cuda.max_memory_reserved() / 1e9, 80, "GB", target=1
    )


def run() -> Iterator[Result]:
    torch.manual_seed(0)
    if ON_GPU:
        print(f"On {torch.cuda.get_device_name()}")
        yield lora_memory()
    stock = HunyuanVideo15Transformer3DModel(num_layers=2, num_attention_heads=16 if ON_GPU else 4).to(DEVICE)
    ours = CoDriveTransformer.from_backbone(stock)
    for block in ours.transformer_blocks:
        torch.nn.init.normal_(block.attn.to_camera_out.weight, std=0.02)
    pair = Task(sources=(), vehicles=2)
    small = Shape(frames=13, height=96, width=160)
    on_cpu: list[TrainingCase] = [
        ("six views", pair, shape, True) for shape in (small, Shape(frames=17, height=192, width=320))
    ]
    for case in (
        phases(validated(preset("paper"), "paper"))
        if ON_GPU
        else [("three views", Task(sources=()), small, True), *on_cpu]
    ):
        yield from compare(stock, ours, case)
