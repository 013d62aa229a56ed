"""The dvc.yaml that this version of CoDrive comes with, and whether a workspace's own still agrees with it."""

from functools import cache
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import read_yaml

GRAPH = Path("dvc.yaml")
TEMPLATES = Path(__file__).parents[1] / "templates"
COMMAND = "codrive stage "
LISTS = ("deps", "params", "outs", "metrics")


def definition(stage: dict[str, Any]) -> dict[str, Any]:
    """A stage's command and lists, whether or not it is a `foreach`."""
    own: dict[str, Any] = stage.get("do", stage)
    return own


def is_ours(stage: dict[str, Any]) -> bool:
    return str(definition(stage).get("cmd")).startswith(COMMAND)


@cache
def current_stages() -> dict[str, Any]:
    stages: dict[str, Any] = read_yaml(TEMPLATES / GRAPH)["stages"]
    return stages


def declared_keys(command: str, item: str | None = None) -> set[str]:
    """The keys of params.yaml that the stages with this command depend on, or only the one with this item."""
    keys = set()
    for stage in map(definition, current_stages().values()):
        own_command, _, own_item = stage["cmd"].removeprefix(COMMAND).partition(" ")
        if own_command == command and (item in (None, own_item) or "$" in own_item):
            keys.update(stage.get("params", []))
    return keys


def declared_groups(command: str) -> set[str]:
    return {key.partition(".")[0] for key in declared_keys(command)}


def is_frozen(stage: str) -> bool:
    return bool(read_yaml(GRAPH)["stages"][stage].get("frozen"))


def stale_stages(stages: dict[str, Any]) -> list[str]:
    """Those of CoDrive's stages that lack something, or are gone. Users may add to a stage, and add stages."""
    current = current_stages()
    outdated = [name for name in current if name not in stages or not _covers(stages[name], current[name])]
    return outdated + [name for name, stage in stages.items() if _is_retired(stage) and name not in current]


def _is_retired(stage: dict[str, Any]) -> bool:
    commands = {definition(current)["cmd"] for current in current_stages().values()}
    return is_ours(stage) and definition(stage)["cmd"] not in commands


def _covers(stage: dict[str, Any], current: dict[str, Any]) -> bool:
    own = definition(stage)
    wanted = definition(current)
    if stage.get("foreach") != current.get("foreach") or wanted["cmd"] not in str(own.get("cmd")):
        return False
    return all(entry in own.get(key, []) for key in LISTS for entry in wanted.get(key, []))


def require_current_graph() -> None:
    """Under a stale graph, DVC would miss a change and keep a wrong result."""
    if stale := stale_stages(read_yaml(GRAPH)["stages"]):
        raise UserError(
            f"{GRAPH} is not that of this version of CoDrive: it differs in {', '.join(stale)}.\n"
            "Run `codrive upgrade`. It keeps your parameters, your results and any stages of your own."
        )
