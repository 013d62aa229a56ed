"""Which clips each training stage sees, and which options its model has."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from codrive.pipeline.clips.shards import PLACE, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.data import Source
from codrive.pipeline.params.root import REAL, SIMULATED, Params
from codrive.pipeline.params.simulation import town_name
from codrive.pipeline.params.training import CausalStage, Task, TrainingStage


def all_clips() -> pa.Table:
    """Every clip with its prompt and its place below data/, and the place of its latents if they are cached."""

    def placed(folder: Path) -> pa.Table:
        manifest = read_manifest(folder)
        paths = pc.binary_join_element_wise(folder.relative_to(layout.DATA).as_posix(), manifest["shard"], "/")
        return manifest.drop_columns("shard").append_column("shard", paths)

    clips = pa.concat_tables(map(placed, [*(layout.SIMULATED_CLIPS / name for name in SIMULATED), layout.REAL_CLIPS]))
    latents = pa.concat_tables(placed(layout.LATENTS / name) for name in ("simulated", REAL))
    captions = pq.read_table(layout.CAPTIONS)
    prompts = pc.coalesce(clips["description"], captions["caption"].take(pc.index_in(clips["id"], captions["id"])))
    cached = latents.select(PLACE).take(pc.index_in(clips["id"], latents["id"]))
    return (
        clips.drop_columns("description")
        .append_column("description", prompts)
        .append_column("latents", cached.to_struct_array())
    )


def without_scenes(clips: pa.Table, sources: tuple[str, ...], benchmark: pa.Table) -> pa.Table:
    """Without the benchmark's scenes of these sources."""
    for source in sources:
        own = pc.field("source") == source
        clips = clips.filter(~(own & pc.field("scene").isin(benchmark.filter(own)["scene"].combine_chunks())))
    return clips


def places(clips: pa.Table, sources: Mapping[str, Source]) -> dict[str, str]:
    """What the clips show, under keys that are equal only for the same scene, each with words for it."""
    pairs = clips.group_by(["source", "scene"]).aggregate([]).to_pylist()
    return {
        _place(sources.get(pair["source"]), pair["scene"]): f"the scene {pair['scene']} of {pair['source']}"
        for pair in pairs
    }


def _place(source: Source | None, scene: str) -> str:
    """A public dataset's names hold wherever it lies. A user's own names hold only within their folder."""
    if source is None or source.kind == "clips":
        return f"town {town_name(scene)}"
    if source.kind in ("video", "logs"):
        return str(source.root.resolve() if source.root.is_file() else (source.root / scene).resolve())
    return f"{source.kind} {scene}"


def with_validation(clips: pa.Table, count: int) -> pa.Table:
    """Simulated clips have no splits, so `count` of the pairs, at most a fifth, are set aside."""
    pairs = sorted(clips.filter(pc.field("source") == "pairs")["id"].to_pylist(), key=digest)
    aside = pc.is_in(clips["id"], pa.array(pairs[: min(count, len(pairs) // 5)], pa.string()))
    return clips.drop_columns("split").append_column("split", pc.if_else(aside, "val", clips["split"]))


def with_few_still(clips: pa.Table, share: float) -> pa.Table:
    """Leave out standing clips until they are at most `share` of each source, rounded up to a whole clip."""
    surplus: list[str] = []
    for source in clips["source"].unique().to_pylist() if share < 1 else []:
        own = clips.filter(pc.field("source") == source)
        still = sorted(own.filter(pc.field("still"))["id"].to_pylist(), key=digest)
        surplus += still[math.ceil((len(own) - len(still)) * share / (1 - share)) :]
    return clips.filter(~pc.field("id").isin(pa.array(surplus, pa.string())))


def model_for(stages: list[TrainingStage], params: Params) -> dict[str, Any]:
    """The model after these stages, with only the options that can have mattered, so ablations share earlier stages."""
    model = params.model
    options: dict[str, Any] = {"geometry": "none", "rope_width": model.rope_width}
    if stages[-1].steps and isinstance(stages[-1], CausalStage):
        options["causal"] = True
        if params.works_in_pixels:
            options["free_running"] = bool(stages[-1].free_steps and params.train.recipe.perceptual)
    if model.start or any(stage.cameras for stage in stages):
        if model.reprojection and model.actors:
            options["actors"] = True
        options |= model.model_dump(include={"translation_scale", "camera_pool", "reprojection"})
        options["geometry"] = "none" if model.geometry == "none" else "shared"  # one vehicle's frame is the shared one
    if model.start or any(task.vehicles > 1 for stage in stages for task in stage.tasks):
        options |= model.model_dump(include={"attention", "global_every", "reach"})
        options["geometry"] = "none" if options["geometry"] == "none" else model.geometry
    if model.pretrained or model.start:
        return {"options": options}
    return {"backbone": model.backbone.model_dump(), "latent_scale": params.encoders.latent_scale, "options": options}


def _trained_sources(clips: pa.Table) -> set[str]:
    return set(clips.filter(pc.field("split") == "train")["source"].unique().to_pylist())


def select(clips: pa.Table, name: str, stage: TrainingStage, held_out: tuple[str, ...]) -> pa.Table:
    """The clips of each of the stage's tasks. A source that a task names and cannot use is reported."""
    shortest = max((min(shape.frames for shape in phase.shapes) for phase in stage.phases if phase.shapes), default=1)
    real = set(clips["source"].unique().to_pylist()) - {*SIMULATED, *held_out}

    def spelled_out(sources: tuple[str, ...]) -> set[str]:
        return set(sources) - {REAL} | real if REAL in sources else set(sources)

    def suitable(task: Task, sources: tuple[str, ...]) -> pa.Table:
        fits = pc.field("source").isin(pa.array(spelled_out(sources), pa.string()))
        fits &= (pc.field("vehicles") >= task.vehicles) & (pc.field("views") >= task.min_views)
        fits &= pc.field("frames") >= shortest
        found = clips.filter(fits & pc.field("posed") if stage.cameras else fits)
        return found if _trained_sources(found) else found.slice(0, 0)

    parts = []
    for index, task in enumerate(stage.tasks):
        chosen = suitable(task, task.sources) or suitable(task, task.fallback)
        needs = f"{task.vehicles} vehicle(s), {task.min_views} view(s), {shortest} frame(s)"
        if stage.cameras:
            needs += " and poses"
        if stage.steps and not chosen:
            raise UserError(
                f"a task of train.{name} finds in {', '.join(task.sources)} no training clip with {needs}.\n"
                "Add a source, give the task a `fallback`, or set the stage's steps to 0."
            )
        if stage.steps and (unused := spelled_out(task.sources) - _trained_sources(chosen)):
            say(f"A task of train.{name} leaves out {', '.join(sorted(unused))}: it needs training clips with {needs}.")
        parts.append(chosen.append_column("task", pa.array([index] * len(chosen), pa.int32())))
    return pa.concat_tables(parts).combine_chunks()
