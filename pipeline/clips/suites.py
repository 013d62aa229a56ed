"""The sets of cases that a workspace generates, scores and shows."""

from dataclasses import dataclass
from pathlib import Path

from codrive.pipeline.clips.shards import Row, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError


@dataclass(frozen=True)
class Suite:
    name: str
    clips: Path
    generated: Path  # holds a set of clips for each of the model's methods
    scores: Path

    def rows(self) -> list[Row]:
        rows: list[Row] = read_manifest(self.clips).to_pylist()
        return rows


BENCHMARK = Suite("benchmark", layout.BENCHMARK, layout.GENERATED, layout.SCORES)
LONG = Suite("long", layout.SIMULATED_CLIPS / "long", layout.GENERATED / "long", layout.SCORES / "long")
HELD_OUT = Suite("held_out", layout.HELD_OUT, layout.GENERATED / "held_out", layout.SCORES / "held_out")


def filled_suites() -> list[Suite]:
    """Those that have cases, with the benchmark first."""
    return [suite for suite in (BENCHMARK, LONG, HELD_OUT) if suite.rows()]


def case_rows(clips: Path) -> list[Row]:
    """The posed clips of a user's set, or all of them if none has poses."""
    rows: list[Row] = read_manifest(clips).to_pylist()
    rows = [row for row in rows if row["posed"]] or rows
    if not rows or min(row["frames"] for row in rows) < 2:
        raise UserError(f"{clips} must hold clips with at least two frames.")
    if len({(row["frames"], row["height"], row["width"]) for row in rows}) > 1:
        raise UserError(f"the clips in {clips} differ in length or size, so their scores cannot be pooled.")
    return rows
