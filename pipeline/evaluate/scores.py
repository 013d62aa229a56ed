"""A folder of scores: its version, its summary, and its metrics.json."""

import json
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import check_version
from codrive.pipeline.core.progress import say, say_table
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.summary import WHY_UNDEFINED, Table

FORMAT_VERSION = 1
type Metrics = dict[str, dict[str, Any]]


def read_summary(folder: Path) -> dict[str, Any]:
    """Its `protocol` names the version by which the scores were made."""
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
    check_version(summary["format_version"], FORMAT_VERSION, folder)
    return summary


def values_of(cells: Table) -> dict[str, dict[str, float | None]]:
    return {method: {metric: cell["value"] for metric, cell in row.items()} for method, row in cells.items()}


def reasons_of(cells: Table) -> dict[str, dict[str, str]]:
    return {
        method: {metric: cell["reason"] for metric, cell in row.items() if cell["value"] is None}
        for method, row in cells.items()
    }


def metrics_of(cells: Table) -> Metrics:
    """Each method's values, and then why the null ones are undefined."""
    return {**values_of(cells), "undefined": reasons_of(cells)}


def write_metrics(metrics: Metrics, path: Path) -> None:
    path.write_text(json.dumps(metrics | {"protocol": {"version": PROTOCOL.version}}, indent=2) + "\n")


def say_scores(cells: Table) -> None:
    """The values, and each reason for an undefined one. A reason that holds for all methods is given once."""
    say_table(values_of(cells))
    methods_by_reason: dict[tuple[str, str], list[str]] = {}
    for method, reasons in reasons_of(cells).items():
        metrics_by_reason: dict[str, list[str]] = {}
        for metric, reason in reasons.items():
            metrics_by_reason.setdefault(reason, []).append(metric)
        for reason, metrics in metrics_by_reason.items():
            methods_by_reason.setdefault((", ".join(metrics), reason), []).append(method)
    for (names, reason), methods in methods_by_reason.items():
        if reason != WHY_UNDEFINED["psnr"]:
            whose = "" if len(methods) == len(cells) else f" for {', '.join(methods)}"
            say(f"undefined{whose}: {names}, because {reason}")
