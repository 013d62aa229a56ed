"""Parameters of the model, its training and its sampler."""

from typing import Annotated, Literal

from pydantic import Field

from codrive.pipeline.params.base import (
    NAME_OR_PATH,
    Count,
    Group,
    LocalPath,
    Location,
    Natural,
    NonNegative,
    Positive,
    Share,
    neutral,
)
from codrive.pipeline.params.data import Length, Size


class Backbone(Group):
    blocks: Natural
    heads: Count
    head_width: Annotated[int, Field(ge=16, multiple_of=16)]
    mlp_ratio: Positive
    head_channels: Count = 24


class Model(Group):
    pretrained: Annotated[str | None, NAME_OR_PATH]
    start: LocalPath | None = None
    backbone: Backbone
    attention: Literal["interleaved", "local", "global"]
    global_every: Count
    geometry: Literal["shared", "per_vehicle", "none"]
    translation_scale: Positive
    camera_pool: Count
    rope_width: Literal["wide", "per_view"]
    reach: Positive | None
    reprojection: bool
    boxes: bool
    actors: bool = False
    reprojection_sources: Count = 6


class Task(Group):
    sources: tuple[str, ...]
    fallback: tuple[str, ...] = ()  # used while `sources` hold no suitable clip
    vehicles: Count = 1
    views: Literal["center", "any", "all"] = "all"
    min_views: Count = 1
    weight: Positive = 1.0


class Shape(Size):
    frames: Length


class Phase(Group):
    steps: Natural
    batch: Count
    learning_rate: Positive
    final_learning_rate: NonNegative
    shapes: tuple[Shape, ...] = ()  # of one view; each batch has one of them, or by default its clips' own


class TrainingStage(Phase):
    cameras: bool
    tasks: Annotated[tuple[Task, ...], Field(min_length=1)]
    then: Phase | None = None
    start: LocalPath | None = None  # in place of the stage before
    excerpt: Natural = neutral(0)
    motion_only: bool = neutral(False)

    @property
    def phases(self) -> list[Phase]:
        if not self.steps:
            return []
        return [phase for phase in (self, self.then) if phase and phase.steps]

    @property
    def total_steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    @property
    def longest_drive(self) -> int:
        """For how many training steps a sample may last. With 0, each is new."""
        return 0


class CausalStage(TrainingStage):
    cameras: Literal[True] = True
    excerpt: Literal[0] = 0
    motion_only: Literal[False] = False
    own_steps: Natural = 3
    free_steps: Natural = 0
    realism: NonNegative = 1.0

    @property
    def longest_drive(self) -> int:
        return self.free_steps


NO_CAUSAL_STAGE = CausalStage(
    steps=0, batch=1, learning_rate=1e-5, final_learning_rate=0, tasks=(Task(sources=("pairs",)),)
)


class Recipe(Group):
    seed: Natural
    optimizer: Literal["muon", "adamw"]
    weight_decay: NonNegative
    warmup_steps: Natural
    clip_norm: Positive
    caption_dropout: Share
    max_still_share: Share
    shift: Positive
    precision: Literal["auto", "bf16", "fp32"]
    lora_rank: Natural
    ema: Annotated[float, Field(ge=0, lt=1)]
    validate_every: Natural
    validation_clips: Natural
    loss: Literal["velocity", "clean"] = neutral("velocity")
    box_weight: NonNegative = neutral(0.0)
    motion_weight: NonNegative = neutral(0.0)
    perceptual: Annotated[str | None, NAME_OR_PATH] = neutral(None)
    random_start: bool = neutral(False)
    actor_dropout: Annotated[float, Field(ge=0, le=0.25)] = neutral(0.0)


class Training(Group):
    shard: Natural
    sequence: Natural
    micro_batch: Natural
    recompute: bool
    compile: bool
    caption_bucket: Natural = 0
    loaders: Count
    data: Location | None
    keep_checkpoints: Count
    preview_every: Natural
    guard_hours: NonNegative


class Train(Group):
    recipe: Recipe
    stage1: TrainingStage
    stage2: TrainingStage
    stage3: TrainingStage
    stage4: TrainingStage
    stage5: TrainingStage
    stage6: CausalStage = NO_CAUSAL_STAGE

    @property
    def stages(self) -> dict[str, TrainingStage]:
        return {name: stage for name, stage in self if isinstance(stage, TrainingStage)}


class Sampler(Group):
    steps: Count
    solver: Literal["euler", "multistep"]
    guidance: NonNegative
    guide_every: Count
    shift: Positive


class Generate(Group):
    seed: Natural
    loss_times: Count
