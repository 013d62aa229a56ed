"""`codrive estimate`: what each phase of training will take, before there are data or weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from codrive.models.sizes import TIME_STRIDE, latent_frames
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import licence_notice
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Phase, Shape, TrainingStage
from codrive.pipeline.runner.cluster import on_cluster
from codrive.pipeline.runner.devices import device_type
from codrive.pipeline.train.cards import Card
from codrive.pipeline.train.costs import Dimensions, global_share, sequence_size, shard_size, with_overhead
from codrive.pipeline.train.stock import clip_groups, clips_for

CLIP_BITS_A_PIXEL = 1.0  # real video at the paper's size and quality takes about half of this


@dataclass(frozen=True)
class Estimate:
    name: str
    stage: TrainingStage
    phase: Phase
    tokens: int  # of the largest sample
    at_once: int  # samples that a worker holds
    encodes: bool  # some latents are not cached
    gigabytes: float  # on each GPU
    flops: float  # in all, with recomputation, the optimiser, and encoding on the fly


def shapes_of(phase: Phase, params: Params) -> tuple[Shape, ...]:
    clips = params.clips
    return phase.shapes or (Shape(frames=clips.frames, height=clips.height, width=clips.width),)


def estimates(params: Params, card_gigabytes: float = 80) -> Iterator[Estimate]:
    model = Dimensions.of(params)
    has_branch = False
    for name, stage in params.train.stages.items():
        has_branch |= stage.cameras and params.model.geometry != "none"
        for number, phase in enumerate(stage.phases, start=1):
            title = f"{name}.{number}" if len(stage.phases) > 1 else name
            yield _estimate(title, params, model, stage, phase, has_branch, card_gigabytes)


def _estimate(
    name: str, params: Params, model: Dimensions, stage: TrainingStage, phase: Phase, has_branch: bool, card: float
) -> Estimate:
    recipe = params.train.recipe
    training = params.runtime.training
    workers = params.runtime.model_workers
    shapes = shapes_of(phase, params)
    samples = [(task, model.rig_tokens(task, shape)) for task in stage.tasks for shape in shapes]
    encodes = not _is_cached(params, stage, shapes)

    share = global_share(params.model.attention, params.model.global_every)
    sample_flops = []
    for task, tokens in samples:
        cameras = has_branch and stage.cameras
        forward = model.forward_flops(task.vehicles, tokens, cameras, share, params.model.camera_pool)
        flops = forward.of_step(recipe.lora_rank > 0, training.recompute)
        if encodes and model.backbone:
            flops += model.backbone.vae_flops_a_pixel * TIME_STRIDE * model.patch**2 * task.vehicles * tokens
        sample_flops.append(flops)
    step_flops = phase.batch * fmean(sample_flops, [task.weight for task, _ in samples])
    step_flops += model.optimizer_flops(recipe, has_branch)

    sharing = sequence_size(training, workers, model.heads, phase.batch)
    at_once = min(training.micro_batch or phase.batch, math.ceil(phase.batch * sharing / workers))
    held = at_once * max(task.vehicles * (tokens / sharing + model.joint_tokens) for task, tokens in samples)
    resident = model.state_gigabytes(recipe, training, workers, has_branch)
    passing = model.activation_gigabytes(recipe, training, held)
    if encodes or 0 < training.preview_every <= stage.total_steps:
        pixels = max(shape.height * shape.width for shape in shapes)
        encoders, working = model.encoder_gigabytes(pixels, card, text=encodes)
        resident += encoders
        passing = max(passing, working)

    largest = max(task.vehicles * tokens for task, tokens in samples)
    gigabytes = with_overhead(resident + passing, workers)
    return Estimate(name, stage, phase, largest, at_once, encodes, gigabytes, step_flops * phase.steps)


def _is_cached(params: Params, stage: TrainingStage, shapes: tuple[Shape, ...]) -> bool:
    sizes = {(size.height, size.width) for size in params.cache.sizes or [params.clips]}
    has_clips = params.cache.clips == "all" or (params.cache.clips == "posed" and stage.cameras)
    return has_clips and sizes >= {(shape.height, shape.width) for shape in shapes}


def disk_gigabytes(params: Params) -> dict[str, float]:
    model = Dimensions.of(params)
    backbone = model.backbone
    clips = params.clips
    recipe = params.train.recipe
    groups = clip_groups(params)
    videos = sum(group.videos for group in groups)
    cached = {"all": groups, "posed": [group for group in groups if group.posed], "none": []}[params.cache.clips]

    channels = backbone.denoiser["out_channels"] if backbone else params.encoders.codec_channels
    if params.model.reprojection:
        channels *= 2
    latent_side = 16 if backbone else model.patch
    latents = 0.0
    for size in params.cache.sizes or [clips]:
        view_bytes = 2 * channels * latent_frames(clips.frames) * size.height * size.width / latent_side**2
        clip_bytes = 1e6 * backbone.embedding_megabytes if backbone else 0
        latents += sum(group.videos * view_bytes + (group.count or 0) * clip_bytes for group in cached)

    trained, frozen = model.weights(recipe.lora_rank)
    copies = 3 if recipe.optimizer == "adamw" else 2
    if recipe.ema:
        copies += 1
    stages = len(params.train.stages)
    downloaded = 2 * backbone.download_gigabytes if backbone else 0  # in the hub's cache, and in the workspace
    return {
        "clips": videos * clips.frames * clips.height * clips.width * CLIP_BITS_A_PIXEL / 8e9,
        "latents": latents / 1e9,
        "models": 4 * (stages * trained + frozen) / 1e9 + downloaded,
        "checkpoints": (stages + params.runtime.training.keep_checkpoints) * 4 * copies * trained / 1e9,
    }


def require_room(params: Params, gigabytes: float) -> None:
    for phase in estimates(params, gigabytes):
        if phase.gigabytes > gigabytes:
            raise UserError(
                f"{phase.name} needs about {phase.gigabytes:.0f} GB on each GPU, and they have {gigabytes:.0f}.\n"
                f"To need less: {'; '.join(_savings(params, phase))}."
            )


def _savings(params: Params, phase: Estimate) -> Iterator[str]:
    """Only what is not done yet."""
    training = params.runtime.training
    recipe = params.train.recipe
    workers = params.runtime.model_workers
    model = Dimensions.of(params)
    if not training.recompute:
        yield "set runtime.training.recompute"
    if phase.at_once > 1:
        yield "lower runtime.training.micro_batch"
    if shard_size(training, workers) < workers:
        yield "raise runtime.training.shard"
    if sequence_size(training, workers, model.heads, phase.phase.batch) < math.gcd(workers, model.heads):
        yield "raise runtime.training.sequence"
    if model.backbone and phase.encodes:
        yield "cache every clip's latents, under `cache`"
    if model.backbone and training.preview_every:
        yield "set runtime.training.preview_every to 0"
    if model.backbone and not recipe.lora_rank:
        yield "set train.recipe.lora_rank"
    if model.backbone and model.backbone.family != "wan":
        yield "start from the `wan` preset"
    yield "train on fewer or smaller frames"


def print_estimates(params: Params, card: Card) -> None:
    phases = list(estimates(params, card.gigabytes))
    groups = clip_groups(params)
    counts = [clips_for(phase.name.partition(".")[0], phase.stage, groups, params) for phase in phases]
    hours = [phase.flops / card.teraflops / 3.6e15 for phase in phases]
    if backbone := Dimensions.of(params).backbone:
        print(licence_notice(backbone))
    print(f"{'phase':9}{'steps':>8}{'batch':>6}{'tokens':>8}{'clips':>9}{'epochs':>8}{'GB a GPU':>10}{'GPU-hours':>11}")
    for estimate, count, own_hours in zip(phases, counts, hours, strict=True):
        phase = estimate.phase
        clips = f"{count:,}" if count else "?"
        epochs = f"{phase.steps * phase.batch / count:.1f}" if count else "?"
        print(
            f"{estimate.name:9}{phase.steps:8,}{phase.batch:6}{estimate.tokens:8,}{clips:>9}{epochs:>8}"
            f"{estimate.gigabytes:10.1f}{own_hours:11,.1f}"
        )
    workers = params.runtime.model_workers
    days = sum(hours) / workers / 24
    print(
        f"{sum(hours):,.0f} GPU-hours, or {days:.1f} days on {workers}, "
        f"each with {card.gigabytes:g} GB and sustaining {card.teraflops:g} TFLOP/s"
    )
    print("Disk in GB: " + ", ".join(f"{size:,.0f} of {name}" for name, size in disk_gigabytes(params).items()))
    require_room(params, card.gigabytes)


def require_gpus(params: Params) -> str:
    """On a cluster the GPUs are elsewhere, and Ray counts them when a stage starts."""
    if on_cluster():
        return "on the cluster"
    import torch

    wanted = params.runtime.model_workers
    if params.runtime.device != "cuda" and device_type(params.runtime) == "cpu":
        return "not needed; models run on the CPU"
    if (found := torch.cuda.device_count()) < wanted:
        raise UserError(f"runtime.model_workers is {wanted}, and there are {found} GPUs. Lower it, or set RAY_ADDRESS.")
    require_room(params, torch.cuda.get_device_properties(0).total_memory / 1e9)
    return f"{found} x {torch.cuda.get_device_name()}"
