"""Lists each training stage's clips with their hashes, so that a stage reruns only when its own clips change."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from codrive.pipeline import layout
from codrive.pipeline.clips.shards import read_manifest
from codrive.pipeline.errors import UserError
from codrive.pipeline.params.root import REAL, SIMULATED
from codrive.pipeline.params.training import Stage, Task
from codrive.pipeline.stages import Context


def run(context: Context) -> None:
    tables = []
    for folder in ("simulated", REAL):
        manifest = read_manifest(layout.LATENTS / folder)
        paths = pc.binary_join_element_wise(folder, manifest["shard"], "/")
        tables.append(manifest.drop_columns(["shard", "description"]).append_column("shard", paths))
    clips = pa.concat_tables(tables).combine_chunks()
    benchmark_scenes = set(read_manifest(layout.BENCHMARK)["scene"].to_pylist())
    layout.SELECTIONS.mkdir(parents=True, exist_ok=True)
    for name, stage in context.params.train.stages.items():
        chosen = select(clips, name, stage, context.params.cases.real_sources)
        if leaked := benchmark_scenes.intersection(chosen["scene"].unique().to_pylist()):
            raise UserError(
                f"the scene {min(leaked)} is in the benchmark and in train.{name}. Take its source out of one."
            )
        pq.write_table(chosen, layout.SELECTIONS / f"{name}.parquet")


def select(clips: pa.Table, name: str, stage: Stage, held_out: tuple[str, ...]) -> pa.Table:
    def suitable(task: Task, sources: tuple[str, ...]) -> pa.Table:
        named = pc.field("source").isin(pa.array(sources, pa.string()))
        if REAL in sources:
            named |= ~pc.field("source").isin([*SIMULATED, *held_out])
        fits = named & (pc.field("vehicles") >= task.vehicles)
        return clips.filter(fits & pc.field("posed") if stage.cameras else fits)

    parts = []
    for index, task in enumerate(stage.tasks):
        chosen = suitable(task, task.sources) or suitable(task, task.fallback)
        if not chosen and stage.steps:
            needs = f"{task.vehicles} vehicle(s)" + (" and poses" if stage.cameras else "")
            raise UserError(
                f"train.{name} has a task whose sources ({', '.join(task.sources)}) hold no clip with {needs}.\n"
                "Add a source, give the task a `fallback`, or set the stage's steps to 0."
            )
        parts.append(chosen.append_column("task", pa.array([index] * len(chosen), pa.int32())))
    return pa.concat_tables(parts).combine_chunks()
