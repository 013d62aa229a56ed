"""`codrive upgrade`: brings a workspace's dvc.yaml up to this version, and keeps what the user added to it."""

import shutil
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from codrive.pipeline.clips.shards import merge_sets
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_hash, link_tree, write_atomically
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.files import PARAMS, read_yaml, validated, write_yaml
from codrive.pipeline.runner.fingerprints import stage_fingerprint
from codrive.pipeline.runner.graph import GRAPH, LISTS, TEMPLATES, definition, is_ours, stale_stages
from codrive.pipeline.simulate.versions import simulator_versions

DVC_CONFIG = Path(".dvc/config")
BACKUP = Path(".codrive/dvc.yaml.before-upgrade")


def upgrade_workspace() -> None:
    if not (GRAPH.exists() and PARAMS.exists()):
        raise UserError("this folder is not a workspace. Make one with `codrive init`.")
    graph = read_yaml(GRAPH, keep_comments=True)
    current = read_yaml(TEMPLATES / GRAPH, keep_comments=True)["stages"]
    _spell_out_declared_keys(current)
    _link_outputs_into_the_cache()
    _keep_filmed_clips(graph["stages"].get("simulate", {}))
    _add_missing_sets(current["simulate"])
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


def _link_outputs_into_the_cache() -> None:
    """DVC commits by hard link only if that is the first type. A choice of the user's own is left alone."""
    config = DVC_CONFIG.read_text()
    write_atomically(DVC_CONFIG, config.replace('"reflink,hardlink,copy"', '"hardlink,reflink,copy"'))


def _keep_filmed_clips(stage: dict[str, Any]) -> None:
    """If this version would film other clips, the next `dvc repro` replaces the old ones, so they are linked aside."""
    recorded = layout.FINGERPRINTS / "simulate"
    current = stage_fingerprint("simulate", *simulator_versions(validated(read_yaml(PARAMS), PARAMS).simulate))
    is_current = recorded.exists() and recorded.read_text() == current
    manifests = sorted(layout.SIMULATED_CLIPS.glob("*/manifest.parquet"))
    if is_current or stage.get("frozen") or not manifests:
        return
    kept = Path("datasets", f"filmed-{digest([file_hash(path) for path in manifests])[:8]}")
    link_tree(layout.SIMULATED_CLIPS, kept)
    print(
        f"This version films other clips than those in {layout.SIMULATED_CLIPS}, which are now also in {kept}.\n"
        "  To go on with them and film nothing, run `dvc freeze simulate`.\n"
        f"  To train on them beside new ones, add `filmed: {{kind: clips, root: {kept}}}` under `sources`."
    )


def _add_missing_sets(simulate: dict[str, Any]) -> None:
    """Empty ones, for sets that an earlier version did not film. DVC refuses a frozen stage that lacks an output."""
    sets = [Path(output) for output in simulate["outs"]]
    if any(folder.exists() for folder in sets):
        for folder in sets:
            if not folder.exists():
                merge_sets([], folder)


def _renewed(old: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """With the user's own keys, such as `frozen`."""
    for key, value in definition(old).items():
        if key not in LISTS:
            definition(current).setdefault(key, value)
    return current


def _spell_out_declared_keys(stages: dict[str, Any]) -> None:
    """DVC refuses a declared key that params.yaml lacks, so such a key is written there with its default."""
    values = read_yaml(PARAMS, keep_comments=True)
    changed = values.pop("painter", None) is not None
    if changed:
        print(f"Took `painter` out of {PARAMS}. The changelog says how to train the generator that replaces it.")
    params = validated(values, PARAMS)
    declared = {key for stage in stages.values() for key in definition(stage).get("params", []) if "$" not in key}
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
