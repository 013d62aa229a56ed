"""`codrive estimate`: what each phase of training will take, before there are data or weights."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.root import REAL, SIMULATED, Params
from codrive.pipeline.params.training import Shape, Task, TrainingStage
from codrive.pipeline.runner.cluster import on_cluster
from codrive.pipeline.train.costs import VAE_FLOPS_A_PIXEL, Dimensions, global_share, sequence_size

# Training scenes, frames in each at 10 Hz, and posed views, as published. OpenDV is counted in hours.
PUBLISHED = {
    "nuscenes": (700, 195, 3),
    "waymo": (798, 198, 3),
    "pandaset": (103, 80, 3),
    "covla": (10_000, 300, 1),
    "opendv": (1_700, 36_000, 0),
}
CLIP_BITS_A_PIXEL = 1.0  # real video at the paper's size and quality takes about half of this


@dataclass(frozen=True)
class Estimate:
    name: str
    steps: int
    batch: int
    tokens: int  # of the largest sample
    clips: int
    gigabytes: float  # on each GPU
    flops: float  # in all, with recomputation and encoding on the fly


def _stock(params: Params) -> dict[str, tuple[int, int, int]]:
    """Each source's clips, vehicles and posed views: counted if it has been ingested, else from its published size."""
    stock = {name: (params.simulate.sets[name].cases, params.simulate.sets[name].vehicles, 3) for name in SIMULATED}
    for name, source in params.sources.items():
        scenes, frames, views = PUBLISHED.get(source.kind, (0, 0, 0))
        stock[name] = (
            scenes * (max(frames - params.clips.frames, 0) // (source.stride or params.clips.frames) + 1),
            1,
            views,
        )
    if (manifest := layout.REAL_CLIPS / "manifest.parquet").exists():
        import pyarrow.parquet as pq

        columns = pq.read_table(manifest, columns=["source", "vehicles", "views", "posed", "split"]).to_pydict()
        for (name, vehicles, views, posed, split), count in Counter(zip(*columns.values(), strict=True)).items():
            if name in params.sources and split == "train":
                stock[name] = count, vehicles, views * posed
    return stock


def _sources(task: Task, stage: TrainingStage, params: Params, stock: dict[str, tuple[int, int, int]]) -> list[str]:
    def suitable(names: tuple[str, ...]) -> list[str]:
        held_out = () if params.cases.train_on_the_rest else params.cases.real_sources
        real = params.sources.keys() - held_out if REAL in names else ()
        needs = task.min_views * stage.cameras
        return [
            name for name in {*names, *real} - {REAL} if stock[name][1] >= task.vehicles and stock[name][2] >= needs
        ]

    return suitable(task.sources) or suitable(task.fallback)


def estimates(params: Params) -> Iterator[Estimate]:
    model = Dimensions.of(params)
    stock = _stock(params)
    clips = params.clips
    recipe = params.train.recipe
    training = params.runtime.training
    workers = params.runtime.model_workers
    share = global_share(params.model.attention, params.model.global_every)
    cached = {(size.height, size.width) for size in params.cache.sizes} or {(clips.height, clips.width)}
    for name, stage in params.train.stages.items():
        sources = {source for task in stage.tasks for source in _sources(task, stage, params, stock)}
        for number, phase in enumerate(stage.phases, start=1):
            shapes = phase.shapes or [Shape(frames=clips.frames, height=clips.height, width=clips.width)]
            samples = [(task, model.rig_tokens(task, shape)) for task in stage.tasks for shape in shapes]
            forward = fmean(
                [
                    model.forward_flops(task.vehicles, tokens, stage.cameras, share, params.model.camera_pool)
                    for task, tokens in samples
                ],
                [task.weight for task, _ in samples],
            )
            sharing = sequence_size(training, workers, model.heads, phase.batch)
            at_once = min(training.micro_batch or phase.batch, math.ceil(phase.batch * sharing / workers))
            held = max(task.vehicles * (tokens / sharing + model.conditions) for task, tokens in samples) * at_once
            all_cached = params.cache.clips == "all" or (params.cache.clips == "posed" and stage.cameras)
            encoding = not (all_cached and cached >= {(shape.height, shape.width) for shape in shapes})
            pixels = 4 * model.patch**2 * fmean(task.vehicles * tokens for task, tokens in samples)
            vae = VAE_FLOPS_A_PIXEL * pixels * bool(params.model.pretrained)
            yield Estimate(
                name + f".{number}" * (len(stage.phases) > 1),
                phase.steps,
                phase.batch,
                max(task.vehicles * tokens for task, tokens in samples),
                sum(stock[source][0] for source in sources),
                model.gpu_gigabytes(recipe, training, workers, held, encoding or training.preview_every > 0),
                (forward * (3 + training.recompute) + encoding * vae) * phase.batch * phase.steps,
            )


def disk_gigabytes(params: Params) -> dict[str, float]:
    model = Dimensions.of(params)
    stock = _stock(params)
    clips = params.clips
    recipe = params.train.recipe
    videos = sum(count * vehicles * max(views, 1) for count, vehicles, views in stock.values())
    posed = sum(count * vehicles * views for count, vehicles, views in stock.values())
    sizes = [size.height * size.width for size in params.cache.sizes] or [clips.height * clips.width]
    channels = (32 if params.model.pretrained else params.encoders.codec_channels) * (1 + params.model.reprojection)
    embeddings = 0.8e6 if params.model.pretrained else 0  # a view's share of its clip's text and SigLIP tokens
    latents = sum(2 * channels * (clips.frames // 4 + 1) * size / model.patch**2 + embeddings for size in sizes)
    trained, frozen = model.weights(recipe.lora_rank)
    checkpoint = 4 * trained * (2 + (recipe.optimizer == "adamw") + (recipe.ema > 0))
    kept = len(params.train.stages) + params.runtime.training.keep_checkpoints
    return {
        "clips": videos * clips.frames * clips.height * clips.width * CLIP_BITS_A_PIXEL / 8e9,
        "latents": {"all": videos, "posed": posed, "none": 0}[params.cache.clips] * latents / 1e9,
        "models": (4 * trained * len(params.train.stages) + 4 * frozen) / 1e9 + 110 * bool(params.model.pretrained),
        "checkpoints": kept * checkpoint / 1e9,
    }


def require_room(params: Params, gigabytes: float) -> None:
    for phase in estimates(params):
        if phase.gigabytes > gigabytes:
            raise UserError(
                f"{phase.name} needs about {phase.gigabytes:.0f} GB on each GPU, and they have {gigabytes:.0f}.\n"
                "Under runtime.training, set recompute, lower micro_batch, or raise shard or sequence; or use LoRA."
            )


def print_estimates(params: Params, gigabytes: float, teraflops: float) -> None:
    phases = list(estimates(params))
    print(f"{'phase':9}{'steps':>8}{'batch':>6}{'tokens':>8}{'clips':>9}{'epochs':>8}{'GB a GPU':>10}{'GPU-hours':>11}")
    for phase in phases:
        epochs = f"{phase.steps * phase.batch / phase.clips:.1f}" if phase.clips else "?"
        print(
            f"{phase.name:9}{phase.steps:8,}{phase.batch:6}{phase.tokens:8,}{phase.clips:9,}{epochs:>8}"
            f"{phase.gigabytes:10.0f}{phase.flops / teraflops / 3.6e15:11,.0f}"
        )
    hours = sum(phase.flops for phase in phases) / teraflops / 3.6e15
    workers = params.runtime.model_workers
    print(f"{hours:,.0f} GPU-hours, or {hours / workers / 24:.1f} days on {workers}, at {teraflops:g} TFLOP/s each")
    print("Disk in GB: " + ", ".join(f"{size:,.0f} of {name}" for name, size in disk_gigabytes(params).items()))
    require_room(params, gigabytes)


def require_gpus(params: Params) -> str:
    """On a cluster the GPUs are elsewhere, and Ray counts them when a stage starts."""
    import torch

    from codrive.pipeline.runner.devices import device_type

    if on_cluster():
        return "on the cluster"
    if device_type(params.runtime) == "cpu":
        return "not needed; models run on the CPU"
    if (found := torch.cuda.device_count()) < (wanted := params.runtime.model_workers):
        raise UserError(f"runtime.model_workers is {wanted}, and there are {found} GPUs. Lower it, or set RAY_ADDRESS.")
    require_room(params, torch.cuda.get_device_properties(0).total_memory / 1e9)
    return f"{found} x {torch.cuda.get_device_name()}"
