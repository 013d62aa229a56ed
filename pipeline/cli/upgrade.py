"""`codrive upgrade`: brings a workspace's dvc.yaml up to this version, and keeps what the user added to it."""

import shutil
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import PARAMS, read_yaml, validated, write_yaml
from codrive.pipeline.runner.graph import GRAPH, LISTS, TEMPLATES, definition, is_ours, stale_stages

BACKUP = Path(".codrive/dvc.yaml.before-upgrade")


def upgrade_workspace() -> None:
    if not (GRAPH.exists() and PARAMS.exists()):
        raise UserError("this folder is not a workspace. Make one with `codrive init`.")
    graph = read_yaml(GRAPH, keep_comments=True)
    current = read_yaml(TEMPLATES / GRAPH, keep_comments=True)["stages"]
    _spell_out_declared_keys(current)
    stale = stale_stages(graph["stages"])
    if not stale:
        print(f"{GRAPH} is up to date.")
        return
    for name in stale:
        old = graph["stages"].get(name, {})
        if old and not is_ours(old):
            raise UserError(f"your stage '{name}' in {GRAPH} has the name of one of CoDrive's. Rename yours.")
        if name in current:
            graph["stages"][name] = _renewed(old, current[name])
        else:
            del graph["stages"][name]
    BACKUP.parent.mkdir(exist_ok=True)
    shutil.copyfile(GRAPH, BACKUP)
    write_yaml(graph, GRAPH)
    print(f"Renewed {', '.join(stale)} in {GRAPH}. The old file is {BACKUP}")


def _renewed(old: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """With the user's own keys, such as `frozen`."""
    for key, value in definition(old).items():
        if key not in LISTS:
            definition(current).setdefault(key, value)
    return current


def _spell_out_declared_keys(stages: dict[str, Any]) -> None:
    """DVC refuses a declared key that params.yaml lacks, so such a key is written there with its default."""
    values = read_yaml(PARAMS, keep_comments=True)
    params = validated(values, PARAMS)
    declared = {key for stage in stages.values() for key in definition(stage).get("params", []) if "$" not in key}
    changed = False
    for key in sorted(declared):
        written: Any = values
        resolved: Any = params
        for name in key.split("."):
            resolved = getattr(resolved, name)
            if name not in written:
                written[name] = to_jsonable_python(resolved)
                changed = True
            written = written[name]
    if changed:
        write_yaml(values, PARAMS)
