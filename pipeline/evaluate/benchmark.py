"""Scores any methods on any clips: runs the cases, then writes the tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline.clips.format import Meta
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.case_selection import pace
from codrive.pipeline.evaluate.charges import settled
from codrive.pipeline.evaluate.frechet import feature_metrics
from codrive.pipeline.evaluate.instances import GATES
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED, Method
from codrive.pipeline.evaluate.perceiver import Perceiver, full_truth
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.results import (
    Results,
    Scored,
    breakdown,
    counted,
    faults_of,
    frechet_cell,
    over_time,
    say_faults,
)
from codrive.pipeline.evaluate.scores import FORMAT_VERSION
from codrive.pipeline.evaluate.scoring import Scorer, ScoringJob
from codrive.pipeline.evaluate.summary import Table, table
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import device_type, model_pool
from codrive.pipeline.runner.units import WorkerPool, run_units

FEW_PIXELS = 2e8  # about four core-minutes; fewer are scored in this process, since each worker must load the models
LIBRARIES = ("codrive", "opencv-python", "torch", "trackers", "transformers")


def make_perceiver(params: Params) -> Perceiver:
    return Perceiver(params.evaluate, layout.PERCEPTION.absolute(), device_type(params.runtime))


def evaluate(
    clips: Path, rows: Sequence[Row], generated: Sequence[Method], params: Params, out: Path, store: Path, code: str
) -> Table:
    """Write `cases.parquet`, `drawings.json` and `summary.json` into `out`, and return the main table."""
    settings = params.evaluate
    if "exact" in (settings.depth.kind, settings.detector.kind) and generated:
        raise UserError("exact depth and boxes belong to the recording, and say nothing about a generated video.")
    results = _run(clips, rows, generated, params, store, code)
    records = [each.record for cases in results.values() for each in cases.values()]
    faults = {method.name: faults_of(results[method.name]) for method in generated}
    say_faults(results, faults)

    splits = sorted({record["split"] for record in records})
    tables = {}
    for split in ["all", *(splits if len(splits) > 1 else [])]:
        chosen = [record for record in records if split in ("all", record["split"])]
        cells = table(chosen, reference=generated[0].name if generated else None)
        cases = sorted({record["case"] for record in chosen})
        for method in results:
            for metric in feature_metrics(settings):
                cells[method][metric] = frechet_cell(results, method, metric, cases, bool(generated))
        tables[split] = {method: cells[method] for method in results}

    summary = {
        "format_version": FORMAT_VERSION,
        "tables": tables,
        "over_time": {method: over_time(cases, rows[0]["frames"]) for method, cases in results.items()},
        "breakdowns": {trait: breakdown(records, trait) for trait in ("interaction", "weather", "pace")},
        "gates": {split: counted(results[RECORDED], GATES, split) for split in splits},
        "odometry": {method: counted(cases, ("steps", "failed_steps")) for method, cases in results.items()},
        "faults": faults,
        "cameras": {method.name: method.cameras for method in generated},
        "protocol": asdict(PROTOCOL) | {key: rows[0][key] for key in ("frames", "height", "width")} | {"rate": RATE},
        "evaluators": settings.model_dump(mode="json"),
        "versions": {name: version(name) for name in LIBRARIES},
    }
    drawings = {
        f"{method} {case}": {"paths": each.scores.paths, "boxes": each.scores.boxes, "credits": each.scores.credits}
        for method, cases in results.items()
        for case, each in cases.items()
    }
    out.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), out / "cases.parquet")
    (out / "drawings.json").write_text(json.dumps(drawings))
    (out / "summary.json").write_text(json.dumps(summary, indent=1))
    return tables["all"]


def _run(
    clips: Path, rows: Sequence[Row], generated: Sequence[Method], params: Params, store: Path, code: str
) -> Results:
    settings = params.evaluate
    cases = {row["id"]: describe_case(clips, row) for row in rows}
    methods = [*generated, Method(FROZEN), Method(RECORDED)]
    if all(case.has_truth for case in cases.values()):
        methods.append(Method(EXACT))
    jobs = {
        f"{method.name} {row['id']}": ScoringJob(
            row, method.name, method.stamp(row["id"], cases[row["id"]].meta.cameras)
        )
        for row in rows
        for method in methods
    }
    perceiver = make_perceiver(params)
    scorer = partial(Scorer, clips.absolute(), {method.name: method for method in methods}, perceiver, bool(generated))
    key = digest(code, settings, bool(generated), tree_hashes(layout.PERCEPTION) if settings.uses_small else None)
    folders = run_units("Scoring cases", jobs, scorer, store, key, _pool(params, jobs.values()))

    results: dict[str, dict[str, Scored]] = defaultdict(dict)
    for row in rows:
        case = row["id"]
        scores = {method.name: CaseScores.read(folders[f"{method.name} {case}"]) for method in methods}
        for method, own in scores.items():
            columns, timelines = settled(own, scores[FROZEN], scores[RECORDED], row["frames"])
            record = cases[case].labels | {"method": method} | columns
            results[method][case] = Scored(folders[f"{method} {case}"], cases[case].meta, own, record, timelines)
    return results


def _pool(params: Params, jobs: Iterable[ScoringJob]) -> WorkerPool:
    if device_type(params.runtime) == "cuda":
        return model_pool(params.runtime)
    pixels = sum(prod(job.row[key] for key in ("vehicles", "views", "frames", "height", "width")) for job in jobs)
    return WorkerPool(1 if pixels < FEW_PIXELS and not params.runtime.workers else params.runtime.workers)


@dataclass(frozen=True)
class CaseDescription:
    labels: dict[str, Any]  # the first columns of cases.parquet
    meta: Meta
    has_truth: bool


def describe_case(clips: Path, row: Row) -> CaseDescription:
    clip = read_clip(clips, row)
    details = clip.meta.details
    simulated = "map" in details
    labels = {
        "case": clip.id,
        # Each simulated case is a scene of its own; real cases can be windows of one recording.
        "scene": clip.id if simulated else clip.meta.scene,
        "split": "synthetic" if simulated else "real",
        "interaction": details.get("interaction"),
        "weather": details.get("weather"),
        "pace": pace(clip),
    }
    return CaseDescription(labels, clip.meta, full_truth(clip) is not None)
