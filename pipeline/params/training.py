"""Parameters of the model, its training and its sampler."""

from typing import Annotated, Literal

from pydantic import Field

from codrive.pipeline.params.base import Count, Group, Natural, NonNegative, Positive, Share


class Backbone(Group):
    blocks: Count
    heads: Count
    head_width: Annotated[int, Field(ge=16, multiple_of=16)]
    mlp_ratio: Positive


class Model(Group):
    backbone: Backbone
    attention: Literal["interleaved", "local", "global"]
    global_every: Count
    geometry: Literal["shared", "per_vehicle", "none"]
    translation_scale: Positive
    rope_width: Literal["wide", "per_view"]
    reprojection: bool


class Task(Group):
    sources: tuple[str, ...]
    fallback: tuple[str, ...] = ()  # used while `sources` hold no suitable clip
    vehicles: Count = 1
    views: Literal["center", "any", "all"] = "all"
    weight: Positive = 1.0


class Stage(Group):
    steps: Natural
    batch: Count
    learning_rate: Positive
    final_learning_rate: NonNegative
    cameras: bool
    tasks: Annotated[tuple[Task, ...], Field(min_length=1)]


class Recipe(Group):
    seed: Natural
    optimizer: Literal["muon", "adamw"]
    weight_decay: NonNegative
    warmup_steps: Natural
    clip_norm: Positive
    caption_dropout: Share
    max_still_share: Share
    shift: Positive


class Train(Group):
    recipe: Recipe
    stage1: Stage
    stage2: Stage
    stage3: Stage
    stage4: Stage
    stage5: Stage

    @property
    def stages(self) -> dict[str, Stage]:
        return {name: stage for name, stage in self if isinstance(stage, Stage)}


class Sampler(Group):
    steps: Count
    guidance: NonNegative
    shift: Positive


class Generate(Group):
    seed: Natural
    loss_times: Count
