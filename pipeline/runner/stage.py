"""Running one stage for DVC: its parameters, its private state, and an end to it when DVC dies."""

import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import locked
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.files import PARAMS, read_yaml, validated
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.fingerprints import code_fingerprint
from codrive.pipeline.runner.inputs import local_models

LOCK_WAIT = 60  # seconds; an interrupted run may still be saving


@dataclass(frozen=True)
class Context:
    params: Params
    item: str  # which of a stage's instances this is, such as stage3
    state: Path  # survives the deletion of the stage's outputs
    code: str  # the fingerprint of the stage's source, or of its content's version, and of its local models


def stage_names() -> list[str]:
    return sorted(path.stem for path in (Path(__file__).parents[1] / "stages").glob("[!_]*.py"))


@contextmanager
def stage_context(name: str, item: str) -> Iterator[Context]:
    params = validated(read_yaml(PARAMS), PARAMS, for_training=True)
    state = layout.STATE / "-".join(filter(None, [name, item]))
    with locked_state(state, LOCK_WAIT):
        state.mkdir(exist_ok=True)
        code = code_fingerprint(name)
        if models := local_models(params, name, item):
            code = digest(code, models)
        yield Context(params, item, state, code)


def locked_state(state: Path, wait: float) -> AbstractContextManager[None]:
    return locked(state.with_suffix(".lock"), wait, f"another process is running {state.name} in this workspace.")


def run_stage(name: str, item: str = "") -> None:
    if name not in stage_names():
        raise UserError(f"there is no stage '{name}'. Stages: {', '.join(stage_names())}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    threading.Thread(target=_stop_with_parent, args=(os.getppid(),), daemon=True).start()
    with stage_context(name, item) as context:
        importlib.import_module(f"codrive.pipeline.stages.{name}").run(context)


def _stop_with_parent(parent: int) -> None:
    """A signal to `dvc repro` does not reach its stage, which would go on beside the next run's."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
