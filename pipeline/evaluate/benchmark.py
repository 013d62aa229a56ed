"""Scores any methods on any clips: runs the cases, then writes the tables."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline.clips.format import Meta
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.case_selection import pace
from codrive.pipeline.evaluate.charges import Timeline, by_frame, settled
from codrive.pipeline.evaluate.frechet import feature_metrics, frechet_distance
from codrive.pipeline.evaluate.instances import GATES
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED, Method
from codrive.pipeline.evaluate.perceiver import Perceiver, full_truth
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.scores import FORMAT_VERSION
from codrive.pipeline.evaluate.scoring import Scorer, ScoringJob
from codrive.pipeline.evaluate.summary import MEDIANS, METRICS, Cell, Record, Table, lacking_evidence, table
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import device_type, model_pool
from codrive.pipeline.runner.units import WorkerPool, run_units

SHOWN_FAULTS = 3  # in the terminal, for each method; summary.json has all
FEW_PIXELS = 2e8  # about four core-minutes; fewer are scored in this process, since each worker must load the models
LIBRARIES = ("codrive", "opencv-python", "torch", "trackers", "transformers")


@dataclass(frozen=True)
class Scored:
    """One method on one case."""

    folder: Path
    meta: Meta
    scores: CaseScores
    record: Record
    timelines: dict[str, Timeline]


type Results = Mapping[str, Mapping[str, Scored]]  # by method and case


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
    faults = {method.name: _faults(results[method.name]) for method in generated}
    _say_faults(results, faults)

    splits = sorted({record["split"] for record in records})
    tables = {}
    for split in ["all", *(splits if len(splits) > 1 else [])]:
        chosen = [record for record in records if split in ("all", record["split"])]
        cells = table(chosen, reference=generated[0].name if generated else None)
        cases = sorted({record["case"] for record in chosen})
        for method in results:
            for metric in feature_metrics(settings):
                cells[method][metric] = _frechet_cell(results, method, metric, cases, bool(generated))
        tables[split] = {method: cells[method] for method in results}

    summary = {
        "format_version": FORMAT_VERSION,
        "tables": tables,
        "over_time": {method: _over_time(cases, rows[0]["frames"]) for method, cases in results.items()},
        "breakdowns": {trait: _breakdown(records, trait) for trait in ("interaction", "weather", "pace")},
        "gates": {split: _counted(results[RECORDED], GATES, split) for split in splits},
        "odometry": {method: _counted(cases, ("steps", "failed_steps")) for method, cases in results.items()},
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


def _faults(cases: Mapping[str, Scored]) -> dict[str, str]:
    """Why a video counts only in part, by its case and camera."""
    faults = {}
    for case, each in cases.items():
        for camera, reason in each.scores.faults.items():
            vehicle, view = map(int, camera.split())
            faults[f"{case}/{each.meta.vehicles[vehicle]}_{each.meta.views[view]}"] = reason
    return faults


def _say_faults(results: Results, faults: Mapping[str, Mapping[str, str]]) -> None:
    for method, own in faults.items():
        warnings = [warning for each in results[method].values() for warning in each.scores.warnings]
        for lines in (warnings, [f"{method}, {video}: {why}, so it counts no further" for video, why in own.items()]):
            for line in lines[:SHOWN_FAULTS]:
                say(f"warning: {line}.")
            if len(lines) > SHOWN_FAULTS:
                say(f"  and {len(lines) - SHOWN_FAULTS} more videos")


def _counted(cases: Mapping[str, Scored], keys: Sequence[str], split: str | None = None) -> dict[str, int]:
    counts = sum((each.scores.counts for each in cases.values() if split in (None, each.record["split"])), Counter())
    return {key: counts[key] for key in keys}


def _over_time(cases: Mapping[str, Scored], frames: int) -> dict[str, list[float | None]]:
    """Each score at each frame, pooled over all cases."""
    curves = {}
    for metric in METRICS:
        values = by_frame(point for each in cases.values() for point in each.timelines.get(metric, []))
        pooled = np.median if metric in MEDIANS else np.mean
        curve = (float(pooled(values.get(time, [np.nan]))) for time in range(frames))
        if values:
            curves[metric] = [round(value, 4) if np.isfinite(value) else None for value in curve]
    return curves


def _frechet_cell(results: Results, method: str, metric: str, cases: Sequence[str], has_features: bool) -> Cell:
    cell: Cell = {"value": None, "cases": 0, "of": len(cases)}
    if not has_features:
        return cell | {"reason": "no generated videos were given"}
    if method in (RECORDED, EXACT):
        return cell | {"reason": "this is the recording itself"}
    if reason := lacking_evidence([results[method][case].record for case in cases], "frame"):
        return cell | {"reason": reason}

    own, frozen, recorded = (
        np.concatenate([np.load(results[name][case].folder / f"{metric}.npy") for case in cases]).astype(float)
        for name in (method, FROZEN, RECORDED)
    )
    reference = np.concatenate(recorded)
    if len(reference) < 2:
        return cell | {"reason": "it needs at least two videos"}
    distance = frechet_distance(np.concatenate(own), reference)
    # Other cases' videos would have the right distribution. So those that are not credited are also taken as frozen.
    if len(lost := _lost_videos([results[method][case] for case in cases])):
        own[lost] = frozen[lost]
        distance = max(distance, frechet_distance(np.concatenate(own), reference))
    return cell | {"value": round(distance, 3), "cases": len(cases), "samples": len(reference)}


def _lost_videos(cases: Sequence[Scored]) -> np.ndarray:
    """The indices, among all cases' videos, of those that are not credited to their end."""
    return np.flatnonzero(np.concatenate([np.ravel(each.scores.credits) < each.meta.frames for each in cases]))


def _breakdown(records: Sequence[Record], trait: str) -> dict[str, Table]:
    values = sorted({record[trait] for record in records} - {None})
    return {value: table([record for record in records if record[trait] == value], intervals=False) for value in values}
