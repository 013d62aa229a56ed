"""A training stage's saved work, and the guard that keeps changed settings from continuing or discarding it unasked."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import write_atomically

DECISIONS = ("keep", "retrain", "continue")
STEPS = "steps"  # of the last phase
CODE = "the training code"


class SavedRun:
    """The files in a training stage's state folder."""

    def __init__(self, state: Path) -> None:
        self.decision = state / "decision"
        self.folder = state / "run"
        self.checkpoints = self.folder / "checkpoints"
        self.result = self.folder / "result"
        self.settings = self.folder / "settings.json"
        self.finished = self.folder / "finished"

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
        changes = _changes(old, settings)
        if changes:
            choices = ["retrain"]
            if self.finished.exists():
                choices.append("keep")
            if changes.keys() <= {STEPS, CODE} and done <= total:
                choices.append("continue")
            is_costly = done > 0 and hours >= guard_hours
            if decision not in choices and (decision or is_costly):
                raise UserError(
                    f"{name} has {done:,} trained steps, which took {hours:.3g} worker-hours. Since then, "
                    f"{'; '.join(changes.values())}.\nUndo that, or run `codrive decide {name} {'|'.join(choices)}`."
                )
            if decision != "keep":
                self.finished.unlink(missing_ok=True)
            if decision in (None, "retrain"):
                shutil.rmtree(self.checkpoints, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.finished.exists():
            shutil.rmtree(self.result, ignore_errors=True)  # its files may be linked into DVC's cache
        write_atomically(self.settings, json.dumps(settings))
        self.decision.unlink(missing_ok=True)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Each changed setting, with words for the change."""
    changes = {}
    for key, value in new.items():
        before = old.get(key)
        if before == value:
            continue
        is_number = isinstance(value, int | float)
        changes[key] = f"{key} has changed from {before} to {value}" if is_number else f"{key} has changed"
    return changes
