"""The stages of dvc.yaml, and running one of them."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from codrive.pipeline.core.errors import TRY_AGAIN, UserError
from codrive.pipeline.core.processes import start_watched

SAVING_TIME = 120  # seconds that a stopped trainer gets to write its checkpoint


@dataclass(frozen=True)
class DvcStage:
    name: str
    upstream: tuple[str, ...]
    resource: str | None  # stages that name the same one in their `meta` take turns


def stages_for(targets: Sequence[str]) -> list[DvcStage]:
    """The targets and all they depend on, in an order in which they can run. No target means every stage."""
    from dvc.repo import Repo

    with Repo(".") as repo:
        graph = repo.index.graph
        stages = {
            stage.addressing: DvcStage(
                stage.addressing,
                tuple(sorted(other.addressing for other in graph[stage])),
                (stage.meta or {}).get("resource"),
            )
            for stage in graph
        }
    waiting = [] if targets else list(stages)
    for target in targets:
        named = [name for name in stages if target in (name, name.partition("@")[0])]
        if not named:
            raise UserError(f"dvc.yaml has no stage '{target}'. It has {', '.join(stages)}.")
        waiting += named
    needed: dict[str, tuple[str, ...]] = {}
    for name in waiting:
        if name not in needed:
            needed[name] = stages[name].upstream
            waiting += needed[name]
    return [stages[name] for name in TopologicalSorter(needed).static_order()]


def dvc(arguments: Sequence[str], log: Callable[[str], object], workspace: Path = Path()) -> None:
    """DVC and its stage end when this process does, however that happens."""
    # Stages call `codrive`, which must be this environment's, activated or not.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1", "PYTHONUNBUFFERED": "1"}
    options = {"cwd": workspace, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments]
    with start_watched(command, SAVING_TIME, text=True, errors="replace", **options) as process:
        assert process.stdout is not None
        reason = ""
        may_pass = False
        for line in filter(None, map(str.rstrip, process.stdout)):
            log(line)
            reason = line if line.startswith("error: ") else reason
            may_pass |= line.endswith(f"exited with {TRY_AGAIN}")
        process.wait()
    if not process.returncode:
        return
    if not reason:
        raise RuntimeError(f"dvc {' '.join(arguments)} failed")
    # After a UserError the user must mend something, and trying again would not help.
    raise (OSError if may_pass else UserError)(reason.removeprefix("error: "))
