"""What is pooled over all of a method's cases, beside the table: faults, counts, curves and Fréchet scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from codrive.pipeline.clips.format import Meta
from codrive.pipeline.core.progress import say
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.charges import Timeline, by_frame
from codrive.pipeline.evaluate.frechet import frechet_distance
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED
from codrive.pipeline.evaluate.summary import MEDIANS, METRICS, Cell, Record, Table, lacking_evidence, table

SHOWN_FAULTS = 3  # in the terminal, for each method; summary.json has all


@dataclass(frozen=True)
class Scored:
    """One method on one case."""

    folder: Path
    meta: Meta
    scores: CaseScores
    record: Record
    timelines: dict[str, Timeline]


type Results = Mapping[str, Mapping[str, Scored]]  # by method and case


def faults_of(cases: Mapping[str, Scored]) -> dict[str, str]:
    """Why a video counts only in part, by its case and camera."""
    faults = {}
    for case, each in cases.items():
        for camera, reason in each.scores.faults.items():
            vehicle, view = map(int, camera.split())
            faults[f"{case}/{each.meta.vehicles[vehicle]}_{each.meta.views[view]}"] = reason
    return faults


def say_faults(results: Results, faults: Mapping[str, Mapping[str, str]]) -> None:
    for method, own in faults.items():
        warnings = [warning for each in results[method].values() for warning in each.scores.warnings]
        for lines in (warnings, [f"{method}, {video}: {why}, so it counts no further" for video, why in own.items()]):
            for line in lines[:SHOWN_FAULTS]:
                say(f"warning: {line}.")
            if len(lines) > SHOWN_FAULTS:
                say(f"  and {len(lines) - SHOWN_FAULTS} more videos")


def counted(cases: Mapping[str, Scored], keys: Sequence[str], split: str | None = None) -> dict[str, int]:
    counts = sum((each.scores.counts for each in cases.values() if split in (None, each.record["split"])), Counter())
    return {key: counts[key] for key in keys}


def over_time(cases: Mapping[str, Scored], frames: int) -> dict[str, list[float | None]]:
    """Each score at each frame, pooled over all cases."""
    curves = {}
    for metric in METRICS:
        values = by_frame(point for each in cases.values() for point in each.timelines.get(metric, []))
        pooled = np.median if metric in MEDIANS else np.mean
        curve = (float(pooled(values.get(time, [np.nan]))) for time in range(frames))
        if values:
            curves[metric] = [round(value, 4) if np.isfinite(value) else None for value in curve]
    return curves


def frechet_cell(results: Results, method: str, metric: str, cases: Sequence[str], has_features: bool) -> Cell:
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


def breakdown(records: Sequence[Record], trait: str) -> dict[str, Table]:
    values = sorted({record[trait] for record in records} - {None})
    return {value: table([record for record in records if record[trait] == value], intervals=False) for value in values}
