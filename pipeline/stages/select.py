"""Writes each training stage's clips and model options, so that a stage reruns only when its own inputs change."""

import json

import pyarrow.compute as pc
import pyarrow.parquet as pq

from codrive.pipeline.clips.shards import read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.training import TrainingStage
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.selection import (
    all_clips,
    model_for,
    places,
    select,
    with_few_still,
    with_validation,
    without_scenes,
)


def run(context: Context) -> None:
    recipe = context.params.train.recipe
    clips = with_validation(all_clips(), recipe.validation_clips)
    clips = with_few_still(clips.filter(pc.field("split") != "test"), recipe.max_still_share).combine_chunks()
    sources = context.params.sources
    benchmark = read_manifest(layout.BENCHMARK)
    benchmark_places = places(benchmark, sources).keys()
    held_out = context.params.cases.real_sources
    if context.params.cases.train_on_the_rest:
        clips = without_scenes(clips, held_out, benchmark)
        held_out = ()
    so_far: list[TrainingStage] = []
    layout.SELECTIONS.mkdir(parents=True, exist_ok=True)
    for name, stage in context.params.train.stages.items():
        chosen = select(clips, name, stage, held_out)
        trained = places(chosen.filter(pc.field("split") == "train"), sources)
        if leaked := benchmark_places & trained.keys():
            raise UserError(f"{trained[min(leaked)]} is in the benchmark and in train.{name}. Take it out of one.")
        pq.write_table(chosen, layout.SELECTIONS / f"{name}.parquet")
        so_far.append(stage)
        (layout.SELECTIONS / f"{name}.json").write_text(json.dumps(model_for(so_far, context.params), indent=1))
