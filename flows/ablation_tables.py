"""The variants' scores side by side, with paired intervals."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow.parquet as pq

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.summary import Record, over_common_hits, table
from codrive.pipeline.params.root import Params

SCORES = layout.REPORTS / "ablation.json"
TABLES = layout.REPORTS / "ablation.md"
REFERENCES = ("reprojection", "frozen", "recorded")
INTRODUCTION = """# Ablations

Brackets hold the 95% interval, and after Δ the paired one of the difference from the table's first row.
"Common LE" is the row's LE, then the first row's, over the observations that both hit."""
Cell = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    params: Params
    metrics: dict[str, dict[str, Any]]  # by method
    records: list[Record]

    @classmethod
    def read(cls, workspace: Path, params: Params) -> Self:
        records = pq.read_table(workspace / layout.SCORES / "cases.parquet").to_pylist()
        return cls(params, json.loads((workspace / layout.METRICS).read_text()), records)

    def rows(self, method: str, name: str) -> list[Record]:
        return [{**record, "method": name} for record in self.records if record["method"] == method]

    @property
    def cases(self) -> str:
        """What they are, for a title."""
        cases = self.params.cases
        simulate = self.params.simulate
        kinds = []
        if cases.simulated:
            kinds.append(f"{cases.simulated} simulated cases in the style {simulate.benchmark.style}")
            if simulate.benchmark.style == simulate.stand_in.style != simulate.pairs.style:
                kinds[0] += ", a stand-in for real ones"
        if cases.real:
            kinds.append(f"{cases.real} real cases")
        return " and ".join(kinds)

    @property
    def case_ids(self) -> tuple[str, ...]:
        return tuple(record["case"] for record in self.records if record["method"] == "codrive")


def write_tables(sets: Mapping[str, Mapping[str, Outcome]]) -> None:
    """Each set is a table. In the JSON, a reference row that differs from an earlier set's takes its set's name."""
    scores: dict[str, Any] = {}
    parts = [INTRODUCTION]
    for name, variants in sets.items():
        rows = {variant: (outcome, "codrive") for variant, outcome in variants.items()}
        for method in REFERENCES:
            if having := [outcome for outcome in variants.values() if method in outcome.metrics]:
                rows[method] = having[0], method
        metrics = {row: outcome.metrics[method] for row, (outcome, method) in rows.items()}
        for row, values in metrics.items():
            scores[row if scores.get(row, values) == values else f"{row}_{name}"] = values
        layout.REPORTS.mkdir(exist_ok=True)
        SCORES.write_text(json.dumps(scores, indent=2) + "\n")
        if len({(outcome.cases, outcome.case_ids) for outcome in variants.values()}) > 1:
            raise UserError(f"the variants of {name} have different cases, so they cannot be paired. See {SCORES}.")
        records = [record for row, (outcome, method) in rows.items() for record in outcome.rows(method, row)]
        parts.append(f"## {name}\n\nOn {next(iter(variants.values())).cases}.\n\n{_markdown(records, metrics)}")
    TABLES.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _markdown(records: Sequence[Record], metrics: Mapping[str, Mapping[str, Any]]) -> str:
    first = next(iter(metrics))
    cells = table(records, reference=first)
    whole = [name for name in ("fvd", "fdd", "pose_loss_ratio") if name in metrics[first]]
    lines = [["variant", *map(str.upper, cells[first]), "common LE", *map(str.upper, whole)]]
    lines.append(["---"] * len(lines[0]))
    for row, values in metrics.items():
        common = "" if row == first else _common_le(records, row, first)
        lines.append(
            [row, *map(_shown, cells[row].values()), common, *(_shown({"value": values.get(name)}) for name in whole)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _common_le(records: Sequence[Record], row: str, first: str) -> str:
    cells = table(over_common_hits(records, (row, first)), reference=first)
    own = cells[row]["le"]
    theirs = cells[first]["le"]
    return f"{_shown({'value': own['value']})}, {_shown({**own, 'value': theirs['value'], 'interval': None})}"


def _shown(cell: Cell) -> str:
    spans = [(mark, cell.get(key)) for mark, key in (("", "interval"), ("Δ ", "difference_interval"))]
    text = "".join(f" [{mark}{span[0]:.2f}, {span[1]:.2f}]" for mark, span in spans if span)
    return "n/a" if cell["value"] is None else f"{cell['value']:.2f}{text}"
