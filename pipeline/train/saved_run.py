"""A training stage's saved work, and the guard that keeps changed settings from continuing or discarding it unasked.

DVC can put back an earlier model without running the stage. So the state holds two things that may differ: the latest
run with its checkpoints, and links to what the stage's outputs last held.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import folder_stamp, link_tree, read_record, tree_hashes, write_record
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seals import is_intact, seal
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.root import Params

DECISIONS = ("keep", "retrain", "continue")
STEPS = "steps"  # of the last phase
CODE = "the training code"


class TrainedWork(BaseModel):
    settings: dict[str, Any]
    steps: int
    hours: float  # of all workers together


class SavedRun:
    """The files in a training stage's state folder."""

    def __init__(self, state: Path) -> None:
        self.name = state.name.removeprefix("train-")
        self.decision = state / "decision.json"
        self.models = state / "models.json"  # the work behind each finished model, by the model's hash
        self.last_output = state / "output"
        self.folder = state / "run"
        self.checkpoints = self.folder / "checkpoints"
        self.result = self.folder / "result"
        self.settings = self.folder / "settings.json"
        self.finished = self.folder / "finished"
        self.outputs = {"model": layout.CHECKPOINTS / self.name, "logs": layout.LOGS / self.name}

    @classmethod
    def of_stage(cls, name: str) -> Self:
        return cls(layout.STATE / f"train-{name}")

    def catch_up(self, params: Params) -> None:
        """Note what has happened since the stage last ran. DVC deletes the outputs before it runs again."""
        self._remember_outputs()
        if self._standing_decision(params) == "retrain":
            say(f"{self.name} is to be retrained. If DVC skips it, run `{self.forcing_command}`.")

    @property
    def forcing_command(self) -> str:
        return f"dvc repro --force --single-item train@{self.name}"

    def decide(self, decision: str, params: Params) -> None:
        if decision not in DECISIONS:
            raise UserError(f"choose one of {', '.join(DECISIONS)}.")
        if not self.settings.exists():
            raise UserError(f"{self.name} has no saved work to decide about.")
        write_record(self.decision, {"decision": decision, "params": _circumstances(params)})

    def open(self, wanted: Mapping[str, Any], latest: TrainedWork, params: Params) -> None:
        """Leave only work that may be used under the `wanted` settings. `latest` is that of the checkpoints."""
        self._remember_outputs()
        decision = self._standing_decision(params)
        if decision == "retrain":
            self._discard_run()
        elif _changes(latest.settings, wanted):
            self._follow_edit(wanted, latest, decision, params)
        if not (self.finished.exists() and is_intact(self.result)):
            self._discard_result()  # the last checkpoint gives it again
        write_record(self.settings, wanted)
        self.decision.unlink(missing_ok=True)

    def finish(self, work: TrainedWork) -> None:
        seal(self.result)
        write_record(self.models, read_record(self.models) | {_model_hash(self.result): work.model_dump()})
        self.finished.touch()

    def publish(self) -> None:
        for part, output in self.outputs.items():
            link_tree(self.result / part, output)
        self._remember_outputs()

    def _follow_edit(
        self, wanted: Mapping[str, Any], latest: TrainedWork, decision: str | None, params: Params
    ) -> None:
        kept_folder, kept = self._model_to_keep()
        choices = ["retrain"]
        if kept:
            choices.append("keep")
        # After DVC has put back another model, a finished run's checkpoints are those of one that was abandoned.
        abandoned = kept is not None and self.finished.exists() and not self._has_result(kept_folder)
        is_extension = _changes(latest.settings, wanted).keys() <= {STEPS, CODE}
        if is_extension and not abandoned and latest.steps <= params.train.stages[self.name].total_steps:
            choices.append("continue")

        # A finished model that was abandoned is in DVC's cache, and so is not at stake.
        at_stake = [kept] if abandoned else [latest, kept]
        guard_hours = params.runtime.training.guard_hours
        costly = [work for work in at_stake if work and work.steps and work.hours >= guard_hours]
        if decision not in choices and (decision or costly):
            work = costly[0] if costly else latest
            changes = _changes(work.settings, wanted) or _changes(latest.settings, wanted)
            raise UserError(
                f"{self.name} has {work.steps:,} trained steps, which took {work.hours:.3g} worker-hours. Since then, "
                f"{'; '.join(changes.values())}.\nUndo that, or run `codrive decide {self.name} {'|'.join(choices)}`."
            )
        if decision == "continue":
            self._discard_result()
        elif decision == "keep" and kept:
            if not (self.finished.exists() and self._has_result(kept_folder)):
                self._discard_run()
                link_tree(kept_folder, self.result)
            self.finish(kept.model_copy(update={"settings": dict(wanted)}))
        else:
            self._discard_run()

    def _model_to_keep(self) -> tuple[Path, TrainedWork | None]:
        """What the outputs last held. A first run under torchrun has not got there yet."""
        folder = self.last_output if self.last_output.exists() or not self.finished.exists() else self.result
        work = read_record(self.models).get(_model_hash(folder))
        return folder, TrainedWork(**work) if work else None

    def _has_result(self, folder: Path) -> bool:
        return _model_hash(folder) == _model_hash(self.result)

    def _remember_outputs(self) -> None:
        if not (self.settings.exists() and all(output.exists() for output in self.outputs.values())):
            return
        if any(folder_stamp(output) != folder_stamp(self.last_output / part) for part, output in self.outputs.items()):
            shutil.rmtree(self.last_output, ignore_errors=True)
            for part, output in self.outputs.items():
                link_tree(output, self.last_output / part)

    def _standing_decision(self, params: Params) -> str | None:
        """A decision holds only for the parameters under which it was made."""
        record = read_record(self.decision)
        if record and record["params"] != _circumstances(params):
            say(f"The decision to {record['decision']} {self.name} is dropped, since params.yaml has changed again.")
            self.decision.unlink()
            return None
        return record.get("decision")

    def _discard_result(self) -> None:
        self.finished.unlink(missing_ok=True)
        shutil.rmtree(self.result, ignore_errors=True)  # never written over: its files are linked into DVC's cache

    def _discard_run(self) -> None:
        self._discard_result()
        shutil.rmtree(self.checkpoints, ignore_errors=True)


def _circumstances(params: Params) -> str:
    return digest(params.model_dump(mode="json", exclude={"runtime"}))


def _model_hash(result: Path) -> str:
    return digest(tree_hashes(result / "model"))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Each changed setting, with words for the change."""
    changes = {}
    for key in [*new, *old.keys() - new.keys()]:  # a parameter at its neutral value is not listed
        before = old.get(key)
        value = new.get(key)
        if before == value:
            continue
        is_number = isinstance(before, int | float) and isinstance(value, int | float)
        changes[key] = f"{key} has changed from {before} to {value}" if is_number else f"{key} has changed"
    return changes
