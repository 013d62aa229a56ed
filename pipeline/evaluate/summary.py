"""From each case's observations to the tables: values, intervals, coverage and reasons."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codrive.pipeline.evaluate.protocol import PROTOCOL

type Record = Mapping[str, Any]  # one method on one case: a row of cases.parquet
type Cell = dict[str, Any]
type Table = dict[str, dict[str, Cell]]  # by method and metric
METRICS = ("ade", "dtw", "cd", "re", "hit", "le", "actor_hit", "actor_le", "psnr")
MEDIANS = {"le": "hit", "actor_le": "actor_hit"}  # each with the Hit of the same sightings; the others are means
NO_POSES = "the clips have no poses"
NO_COMMON_SCENE = "no two vehicles see enough of the same static scene"
WHY_UNDEFINED = {
    "ade": NO_POSES,
    "dtw": NO_POSES,
    "cd": NO_COMMON_SCENE,
    "re": NO_COMMON_SCENE,
    "hit": "no vehicle is ever expected in another's view",
    "le": "no expected vehicle was detected",
    "actor_hit": "no labelled actor is ever expected in a view",
    "actor_le": "no expected actor was detected",
    "psnr": "this is the recording itself",
}
EVIDENCE = {
    "ade": "odometry could follow only {} of {} steps",
    "dtw": "odometry could follow only {} of {} steps",
    "cd": "only {} of {} frames go on from the given first frames and show a common scene",
    "re": "only {} of {} frames go on from the given first frames and show a common scene",
    "frame": "only {} of {} frames go on from the given first frames",
}


def resampled(observations: Sequence[Sequence[float]], weights: np.ndarray, median: bool) -> np.ndarray:
    """The pooled mean or median for each row of `weights`, which says how often each case is drawn. NaN if none is."""
    counts = np.array([len(case) for case in observations])
    totals = weights @ counts
    if not counts.any():
        return np.full(len(weights), np.nan)
    if not median:
        return np.asarray(weights @ np.array([sum(case) for case in observations]) / np.where(totals, totals, np.nan))
    values = np.concatenate(observations)
    order = np.argsort(values, kind="stable")
    cases = np.repeat(np.arange(len(observations)), counts)[order]
    results = np.full(len(weights), np.nan)
    for index in np.flatnonzero(totals):
        middle_ranks = (totals[index] - 1) // 2, totals[index] // 2
        results[index] = values[order[np.searchsorted(weights[index, cases].cumsum(), middle_ranks, "right")]].mean()
    return results


def _draws(scenes: Sequence[str], resamples: int) -> np.ndarray:
    """Row 0 is the benchmark as it is. In the others whole scenes are drawn with replacement."""
    names, scene_of_case = np.unique(scenes, return_inverse=True)
    counts = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return np.vstack([np.ones(len(names), int), counts])[:, scene_of_case]


def _interval(values: np.ndarray) -> list[float] | None:
    """None if it has no end, as when too many of the draws are mostly misses."""
    values = values[~np.isnan(values)]
    ends = np.percentile(values, [2.5, 97.5], method="nearest") if len(values) else np.array([np.nan])
    return ends.round(4).tolist() if np.isfinite(ends).all() else None


def over_common_hits(records: Sequence[Record], methods: tuple[str, str]) -> list[Record]:
    """Two methods' records, with LE only where both have a hit."""
    own = [record for record in records if record["method"] in methods]
    hits = Counter((record["case"], place) for record in own for place in record["le_at"])

    def common(record: Record) -> list[float]:
        errors = zip(record["le"], record["le_at"], strict=True)
        return [error for error, place in errors if hits[record["case"], place] == len(methods)]

    return [{**record, "le": common(record), "le_missed": 0} for record in own]


def lacking_evidence(cases: Sequence[Record], name: str) -> str | None:
    """Why a score is undefined, if too little of it rests on the method's own frames."""
    earned, possible = np.sum([case.get(f"{name}_evidence", (0, 0)) for case in cases], axis=0)
    return EVIDENCE[name].format(earned, possible) if earned < PROTOCOL.least_evidence * possible else None


def _observations(case: Record, metric: str) -> list[float]:
    """A miss counts as worse than any error. Scores of earlier protocols have neither misses nor actors."""
    return [*case.get(metric, []), *np.full(case.get(f"{metric}_missed", 0), np.inf)]


def _why_undefined(cases: Sequence[Record], metric: str, value: float) -> str | None:
    if np.isnan(value):
        hit = MEDIANS.get(metric)
        none_expected = hit and not any(case.get(hit) for case in cases)
        return WHY_UNDEFINED[hit if hit and none_expected else metric]
    if np.isinf(value):
        missed = sum(case[f"{metric}_missed"] for case in cases)
        found = sum(len(case[metric]) for case in cases)
        return f"half or more of the sightings were missed ({missed} of {missed + found})"
    return lacking_evidence(cases, metric)


def table(records: Sequence[Record], reference: str | None = None, intervals: bool = True) -> Table:
    """All methods share the same draws, so differences from `reference` are paired."""
    methods: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: record["case"]):
        methods.setdefault(record["method"], []).append(record)
    scenes = [record["scene"] for record in next(iter(methods.values()))]
    weights = _draws(scenes, PROTOCOL.resamples if intervals and len(set(scenes)) > 1 else 0)
    cells: Table = {method: {} for method in methods}
    for metric in METRICS:
        draws = {}
        for method, cases in methods.items():
            values = resampled([_observations(case, metric) for case in cases], weights, metric in MEDIANS)
            cell: Cell = {"value": None, "cases": sum(bool(case.get(metric)) for case in cases), "of": len(scenes)}
            if reason := _why_undefined(cases, metric, values[0]):
                cell["reason"] = reason
            else:
                cell |= {"value": round(float(values[0]), 4), "interval": _interval(values[1:])}
                draws[method] = values[1:]
            cells[method][metric] = cell
        for method in draws.keys() - {reference} if reference in draws else ():
            with np.errstate(invalid="ignore"):  # both can be infinite
                cells[method][metric]["difference_interval"] = _interval(draws[method] - draws[str(reference)])
    return cells
