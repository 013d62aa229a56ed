"""From each case's observations to the tables: values, intervals, coverage and reasons."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codrive.pipeline.evaluate.protocol import PROTOCOL

type Record = Mapping[str, Any]  # one method on one case: a row of cases.parquet
METRICS = ("ade", "dtw", "cd", "re", "hit", "le", "psnr")
WHY_UNDEFINED = {
    "cd": "no two vehicles see enough of the same static scene",
    "re": "no two vehicles see enough of the same static scene",
    "hit": "no vehicle is ever expected in another's view",
    "le": "no expected vehicle was detected",
    "psnr": "this is the recording itself",
}


def resampled(observations: Sequence[Sequence[float]], weights: np.ndarray, median: bool) -> np.ndarray:
    """The pooled mean or median for each row of `weights`, which says how often each case is drawn. NaN if none is."""
    values = np.concatenate([np.zeros(0), *observations])
    cases = np.repeat(np.arange(len(observations)), [len(case) for case in observations])
    order = np.argsort(values, kind="stable")
    values = values[order]
    cases = cases[order]
    results = np.full(len(weights), np.nan)
    for index, drawn in enumerate(weights if len(values) else []):
        if len(pooled := np.repeat(values, drawn[cases])):
            results[index] = (
                (pooled[(len(pooled) - 1) // 2] + pooled[len(pooled) // 2]) / 2 if median else pooled.mean()
            )
    return results


def _draws(scenes: Sequence[str], resamples: int) -> np.ndarray:
    """Row 0 is the benchmark as it is. In the others whole scenes are drawn with replacement."""
    names, scene_of_case = np.unique(scenes, return_inverse=True)
    counts = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return np.vstack([np.ones(len(names), int), counts])[:, scene_of_case]


def _interval(values: np.ndarray) -> list[float] | None:
    values = values[~np.isnan(values)]
    return np.percentile(values, [2.5, 97.5]).round(4).tolist() if len(values) else None


def over_common_hits(records: Sequence[Record], methods: tuple[str, str]) -> list[Record]:
    """Two methods' records, with LE only where both have a hit. Else missing the hard ones would improve it."""
    own = [record for record in records if record["method"] in methods]
    hits = Counter((record["case"], place) for record in own for place in record["le_at"])
    return [
        {
            **record,
            "le": [
                error
                for error, place in zip(record["le"], record["le_at"], strict=True)
                if hits[record["case"], place] == 2
            ],
        }
        for record in own
    ]


def table(
    records: Sequence[Record], reference: str | None = None, intervals: bool = True
) -> dict[str, dict[str, dict[str, Any]]]:
    """By method and metric. All methods share the same draws, so differences from `reference` are paired."""
    methods: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: record["case"]):
        methods.setdefault(record["method"], []).append(record)
    scenes = [record["scene"] for record in next(iter(methods.values()))]
    weights = _draws(scenes, PROTOCOL.resamples if intervals and len(set(scenes)) > 1 else 0)
    draws = {
        (method, metric): resampled([case[metric] for case in cases], weights, median=metric == "le")
        for method, cases in methods.items()
        for metric in METRICS
    }
    cells: dict[str, dict[str, dict[str, Any]]] = {method: {} for method in methods}
    for (method, metric), values in draws.items():
        cell: dict[str, Any] = {
            "value": None,
            "cases": sum(bool(case[metric]) for case in methods[method]),
            "of": len(scenes),
        }
        if np.isnan(values[0]):
            cell["reason"] = WHY_UNDEFINED.get(metric, "no case has it")
        else:
            cell |= {"value": round(float(values[0]), 4), "interval": _interval(values[1:])}
            if reference in methods and method != reference:
                cell["difference_interval"] = _interval(values[1:] - draws[str(reference), metric][1:])
        cells[method][metric] = cell
    return cells
