"""Scores any methods on any posed clips: runs the cases, then writes the tables."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline.clips.shards import Row, posed_rows, read_clip
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.evaluate.frechet import feature_metrics, frechet_distance
from codrive.pipeline.evaluate.instances import GATES
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED, Method
from codrive.pipeline.evaluate.perceiver import Perceiver, full_truth
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.scores import FORMAT_VERSION
from codrive.pipeline.evaluate.scoring import Scorer, ScoringJob
from codrive.pipeline.evaluate.summary import METRICS, Record, table
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import device_type, model_pool
from codrive.pipeline.runner.units import WorkerPool, run_units

type Table = dict[str, dict[str, dict[str, Any]]]


def make_perceiver(params: Params) -> Perceiver:
    return Perceiver(params.evaluate, layout.PERCEPTION.absolute(), device_type(params.runtime))


def evaluate(clips: Path, generated: Sequence[Method], params: Params, out: Path, store: Path, code: str) -> Table:
    """Write `cases.parquet`, `drawings.json` and `summary.json` into `out`, and return the main table."""
    rows = posed_rows(clips)
    settings = params.evaluate
    cases = {row["id"]: _describe(clips, row) for row in rows}
    if "exact" in (settings.depth.kind, settings.detector.kind) and generated:
        raise UserError("exact depth and boxes belong to the recording, and say nothing about a generated video.")
    has_truth = all(case["has_truth"] for case in cases.values())
    methods = [*generated, Method(FROZEN), Method(RECORDED), *([Method(EXACT)] if has_truth else [])]
    jobs = {
        f"{method.name} {row['id']}": ScoringJob(row, method.name, method.stamp(row["id"], cases[row["id"]]["cameras"]))
        for method in methods
        for row in rows
    }
    perceiver = make_perceiver(params)
    scorer = partial(Scorer, clips.absolute(), {method.name: method for method in methods}, perceiver, bool(generated))
    key = digest(code, settings, bool(generated), tree_hashes(layout.PERCEPTION) if settings.uses_small else None)
    pool = model_pool(params.runtime) if perceiver.device == "cuda" else WorkerPool(params.runtime.workers)
    folders = run_units("Scoring cases", jobs, scorer, store, key, pool)

    records = []
    drawings = {}
    counts: dict[str, Counter[str]] = {}
    for name, job in jobs.items():
        scores = json.loads((folders[name] / "scores.json").read_text())
        case = cases[job.row["id"]]
        labels = {key: case[key] for key in ("case", "scene", "split", "interaction", "weather")}
        observed = {metric: scores["observations"].get(metric, []) for metric in (*METRICS, "blurred_psnr")}
        records.append(labels | {"method": job.method} | observed | {"le_at": scores["le_at"]})
        counts.setdefault(job.method, Counter()).update(scores["counts"])
        counts.setdefault(f"{job.method} {case['split']}", Counter()).update(scores["counts"])
        drawings[name] = {"paths": scores["paths"], "boxes": scores["boxes"]}

    splits = sorted({case["split"] for case in cases.values()})
    tables = {}
    for split in ["all", *(splits if len(splits) > 1 else [])]:
        chosen = [record for record in records if split in ("all", record["split"])]
        cells = table(chosen, reference=generated[0].name if generated else None)
        tables[split] = {method.name: cells[method.name] for method in methods}
        for metric in feature_metrics(settings):
            _add_frechet(tables[split], metric, chosen, folders if generated else None)

    summary = {
        "format_version": FORMAT_VERSION,
        "tables": tables,
        "breakdowns": {trait: _breakdown(records, trait) for trait in ("interaction", "weather")},
        "gates": {split: {gate: counts[f"{RECORDED} {split}"][gate] for gate in GATES} for split in splits},
        "odometry": {
            method.name: {key: counts[method.name][key] for key in ("steps", "failed_steps")} for method in methods
        },
        "cameras": {method.name: method.cameras for method in generated},
        "protocol": asdict(PROTOCOL) | {key: rows[0][key] for key in ("frames", "height", "width")} | {"rate": RATE},
        "evaluators": settings.model_dump(mode="json"),
        "versions": {name: version(name) for name in ("codrive", "opencv-python", "torch", "trackers", "transformers")},
    }
    out.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), out / "cases.parquet")
    (out / "drawings.json").write_text(json.dumps(drawings))
    (out / "summary.json").write_text(json.dumps(summary, indent=1))
    return tables["all"]


def values_of(cells: Table) -> dict[str, dict[str, float | None]]:
    return {method: {metric: cell["value"] for metric, cell in row.items()} for method, row in cells.items()}


def _describe(clips: Path, row: Row) -> dict[str, Any]:
    clip = read_clip(clips, row)
    details = clip.meta.details
    simulated = "map" in details
    return {
        "case": clip.id,
        # Each simulated case is a scene of its own; real cases can be windows of one recording.
        "scene": clip.id if simulated else clip.meta.scene,
        "split": "synthetic" if simulated else "real",
        "interaction": details.get("interaction"),
        "weather": details.get("weather"),
        "cameras": clip.meta.cameras,
        "has_truth": full_truth(clip) is not None,
    }


def _add_frechet(cells: Table, metric: str, records: Sequence[Record], folders: dict[str, Path] | None) -> None:
    cases = sorted({record["case"] for record in records})

    def features(method: str) -> np.ndarray:
        assert folders is not None
        return np.concatenate([np.load(folders[f"{method} {case}"] / f"{metric}.npy") for case in cases]).astype(float)

    reference = features(RECORDED) if folders else np.zeros(0)
    for method, row in cells.items():
        row[metric] = {"value": None, "cases": 0, "of": len(cases)}
        if method in (RECORDED, EXACT) or not folders:
            row[metric]["reason"] = "this is the recording itself" if folders else "no generated videos were given"
        elif len(reference) < 2:
            row[metric]["reason"] = "it needs at least two videos"
        else:
            distance = round(frechet_distance(features(method), reference), 3)
            row[metric] |= {"value": distance, "cases": len(cases), "samples": len(reference)}


def _breakdown(records: Sequence[Record], trait: str) -> dict[str, Table]:
    values = sorted({record[trait] for record in records} - {None})
    return {value: table([record for record in records if record[trait] == value], intervals=False) for value in values}
