"""Runs a named set of variants and writes tables 2 and 3.

Variants run in a scratch workspace that shares DVC's cache with the user's. So they reuse each other's stages and the
user's, and a run that is killed leaves params.yaml and the outputs as they were.
"""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from filelock import FileLock

from codrive.flows.graph import dvc
from codrive.pipeline import layout
from codrive.pipeline.errors import UserError
from codrive.pipeline.evaluate.summary import Record, table
from codrive.pipeline.params.files import PARAMS, read_yaml, validated, with_overrides, write_yaml
from codrive.pipeline.params.root import Params
from codrive.pipeline.workspace import init_workspace

SCRATCH = Path(".codrive/ablations")
SCORES = layout.REPORTS / "ablation.json"
TABLES = layout.REPORTS / "ablation.md"


def run_ablations(name: str, overrides: Sequence[str], reproduce: Callable[[str, Path], object]) -> None:
    sets = validated(read_yaml(PARAMS), PARAMS).ablations
    if not sets.get(name):
        raise UserError(f"params.yaml has no ablations called '{name}'. It has {', '.join(sets) or 'none'}.")
    values = {
        variant: with_overrides(read_yaml(PARAMS), [*overrides, *changes]) for variant, changes in sets[name].items()
    }
    # All are checked before any is trained.
    settings = {
        variant: validated(own, f"ablations.{name}.{variant}", for_training=True) for variant, own in values.items()
    }

    metrics: dict[str, Any] = {}
    records: list[Record] = []
    SCRATCH.parent.mkdir(exist_ok=True)
    with FileLock(SCRATCH.with_suffix(".lock")):
        _prepare_scratch()
        for variant, own in values.items():
            write_yaml(_with_absolute_paths(own), SCRATCH / PARAMS)
            reproduce(variant, SCRATCH)
            scores, cases = (
                json.loads((SCRATCH / layout.METRICS).read_text()),
                pq.read_table(SCRATCH / layout.SCORES / "cases.parquet").to_pylist(),
            )
            metrics[variant] = scores["codrive"]
            records += [case | {"method": variant} for case in cases if case["method"] == "codrive"]
    metrics["recorded"] = scores["recorded"]
    records += [case for case in cases if case["method"] == "recorded"]
    layout.REPORTS.mkdir(exist_ok=True)
    SCORES.write_text(json.dumps(metrics, indent=2) + "\n")
    TABLES.write_text(_tables(records, metrics, settings), encoding="utf-8")


def _prepare_scratch() -> None:
    from dvc.repo import Repo

    if not (SCRATCH / PARAMS).exists():
        shutil.rmtree(SCRATCH, ignore_errors=True)
        init_workspace(SCRATCH, "smoke")
    shutil.copyfile("dvc.yaml", SCRATCH / "dvc.yaml")
    with Repo(".") as repo:
        dvc(["config", "--local", "cache.dir", repo.cache.local_cache_dir], print, SCRATCH)


def _with_absolute_paths(values: Any) -> Any:
    values["runtime"]["training"]["guard_hours"] = 1e9  # each variant is meant to replace the last, which DVC keeps
    paths = [(source, "root") for source in (values["sources"] or {}).values()]
    paths += [(values["runtime"]["vllm"], "environment"), *((stage, "start") for stage in values["train"].values())]
    for group, key in paths:
        if group and group.get(key):
            group[key] = str(Path(group[key]).expanduser().absolute())
    for cases in (cases for cases in values["simulate"].values() if isinstance(cases, dict)):
        if isinstance(cases.get("towns"), list) and cases["simulator"] == "builtin":
            cases["towns"] = [str(Path(town).absolute()) for town in cases["towns"]]
    for group in (values["caption"], *(values["baselines"] or {}).values(), *values["evaluate"].values()):
        if isinstance(group, dict) and group.get("model") and Path(group["model"]).exists():
            group["model"] = str(Path(group["model"]).absolute())
    names = (values["encoders"], "text_model"), (values["model"], "pretrained"), (values["runtime"]["carla"], "binary")
    for group, key in names:
        if group[key] and Path(group[key]).exists():
            group[key] = str(Path(group[key]).absolute())
    return values


def _tables(records: list[Record], metrics: Mapping[str, Any], settings: Mapping[str, Params]) -> str:
    """Table 3 holds the variants that differ from the first in stage 5, and table 2 the others."""
    first = next(iter(settings))
    mixing = [name for name, params in settings.items() if params.train.stage5 != settings[first].train.stage5]
    if len({tuple(sorted(record["case"] for record in records if record["method"] == name)) for name in settings}) > 1:
        raise UserError(f"the variants have different cases, so they cannot be paired. Their scores are in {SCORES}.")
    real = [record for record in records if record["split"] == "real"]
    parts = [
        f"# Ablations\n\nBrackets hold the 95% interval, and after Δ the paired one of the difference from `{first}`.",
        _markdown("Table 2: components", [name for name in settings if name not in mixing], records, metrics),
    ]
    if mixing:
        title = "Table 3: mixed-task fine-tuning, " + (
            "on the real cases" if real else "on simulated cases for lack of real ones"
        )
        parts.append(_markdown(title, [first, *mixing], real or records, {} if real else metrics))
    return "\n\n".join(parts) + "\n"


def _markdown(title: str, variants: list[str], records: list[Record], metrics: Mapping[str, Any]) -> str:
    def shown(cell: Mapping[str, Any]) -> str:
        spans = [(mark, cell.get(key)) for mark, key in (("", "interval"), ("Δ ", "difference_interval"))]
        text = "".join(f" [{mark}{span[0]:.2f}, {span[1]:.2f}]" for mark, span in spans if span)
        return "n/a" if cell["value"] is None else f"{cell['value']:.2f}{text}"

    cells = table(records, reference=variants[0])
    frechet = [name for name in ("fvd", "fdd") if name in metrics.get(variants[0], {})]
    rows = [["variant", *map(str.upper, [*frechet, *cells[variants[0]]])]]
    rows.append(["---"] * len(rows[0]))
    for name in [*variants, "recorded"]:
        rows.append(
            [name, *(shown({"value": metrics[name][metric]}) for metric in frechet), *map(shown, cells[name].values())]
        )
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)
