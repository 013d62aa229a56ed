"""What a stage's saved work was trained from. Changed settings never continue it, or discard much of it, unasked."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import UserError

DECISIONS = ("keep", "retrain", "continue")
STEPS, CODE = "steps", "the training code"  # the steps are those of the last phase


class Ledger:
    def __init__(self, state: Path) -> None:
        self.state, self.run, self.decision = state, state / "run", state / "decision"
        self.checkpoints, self.result = self.run / "checkpoints", self.run / "result"
        self.settings, self.finished = self.run / "settings.json", self.run / "finished"

    def decide(self, decision: str) -> None:
        if decision not in DECISIONS:
            raise UserError(f"choose one of {', '.join(DECISIONS)}.")
        if not self.settings.exists():
            raise UserError("this stage has no saved work to decide about.")
        self.decision.write_text(decision)

    def open(
        self, name: str, settings: Mapping[str, Any], done: int, total: int, hours: float, guard_hours: float
    ) -> None:
        """Leave only work that may be used under `settings`. The saved work has `done` steps, and took `hours`."""
        old = json.loads(self.settings.read_text()) if self.settings.exists() else settings
        decision = self.decision.read_text() if self.decision.exists() else None
        if changes := dict(_changes(old, settings)):
            possible = ["retrain", *["keep"] * self.finished.exists()]
            possible += ["continue"] * (changes.keys() <= {STEPS, CODE} and done <= total)
            if decision not in possible and (decision or (done and hours >= guard_hours)):
                raise UserError(
                    f"{name} has {done:,} trained steps, which took {hours:.3g} worker-hours. Since then, "
                    f"{'; '.join(changes.values())}.\nUndo that, or run `codrive decide {name} {'|'.join(possible)}`."
                )
            if decision != "keep":
                self.finished.unlink(missing_ok=True)
            if decision in (None, "retrain"):
                shutil.rmtree(self.checkpoints, ignore_errors=True)
        self.run.mkdir(parents=True, exist_ok=True)
        if not self.finished.exists():
            shutil.rmtree(self.result, ignore_errors=True)  # its files may be linked into DVC's cache
        self.settings.with_suffix(".partial").write_text(json.dumps(settings))
        self.settings.with_suffix(".partial").replace(self.settings)
        self.decision.unlink(missing_ok=True)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in new.items():
        if (before := old.get(key)) != value:
            plain = isinstance(value, int | float)
            yield key, f"{key} has changed" + f" from {before} to {value}" * plain
