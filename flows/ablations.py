"""Runs named sets of variants.

Variants run in a scratch workspace that shares DVC's cache with the user's. So they reuse each other's stages and the
user's, and a run that is killed leaves params.yaml and the outputs as they were.
"""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from codrive.flows.ablation_tables import REFERENCES, Outcome, write_tables
from codrive.flows.graph import dvc
from codrive.pipeline.cli.init import init_workspace
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import PARAMS, read_yaml, validated, with_overrides, write_yaml
from codrive.pipeline.params.paths import make_paths_absolute

SCRATCH = Path(".codrive/ablations")


def run_ablations(names: Sequence[str], overrides: Sequence[str], reproduce: Callable[[str, Path], object]) -> None:
    """Without `names`, every set."""
    sets = validated(read_yaml(PARAMS), PARAMS).ablations
    names = names or [name for name, variants in sets.items() if variants]
    if not names:
        raise UserError("params.yaml has no ablations.")
    for name in names:
        if not sets.get(name):
            raise UserError(f"params.yaml has no ablations called '{name}'. It has {', '.join(sets) or 'none'}.")
        if taken := sets[name].keys() & set(REFERENCES):
            raise UserError(f"ablations.{name}: the name '{min(taken)}' is reserved; choose another.")
    values = {
        (name, variant): with_overrides(read_yaml(PARAMS), [*overrides, *changes])
        for name in names
        for variant, changes in sets[name].items()
    }
    # All are checked before any is trained.
    settings = {key: validated(own, ".".join(["ablations", *key]), for_training=True) for key, own in values.items()}

    outcomes: dict[str, dict[str, Outcome]] = {name: {} for name in names}
    SCRATCH.parent.mkdir(exist_ok=True)
    with FileLock(SCRATCH.with_suffix(".lock")):
        _prepare_scratch()
        for (name, variant), own in values.items():
            make_paths_absolute(own, settings[name, variant])
            own["runtime"]["training"]["guard_hours"] = 1e9  # a variant is meant to replace the last, which DVC keeps
            write_yaml(own, SCRATCH / PARAMS)
            reproduce(variant, SCRATCH)
            outcomes[name][variant] = Outcome.read(SCRATCH, settings[name, variant])
    write_tables(outcomes)


def _prepare_scratch() -> None:
    from dvc.repo import Repo

    if not (SCRATCH / PARAMS).exists():
        shutil.rmtree(SCRATCH, ignore_errors=True)
        init_workspace(SCRATCH, "smoke")
    shutil.copyfile("dvc.yaml", SCRATCH / "dvc.yaml")
    with Repo(".") as repo:
        dvc(["config", "--local", "cache.dir", repo.cache.local_cache_dir], print, SCRATCH)
