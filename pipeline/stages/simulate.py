"""Films the training pairs, the stand-in drives and the benchmark, or adopts what `codrive collect` has filmed."""

import json
from pathlib import Path

from codrive.pipeline.clips.shards import merge_sets
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.runner.stores import LocalStore, SharedStore
from codrive.pipeline.runner.units import WorkerPool, entries_of, run_units
from codrive.pipeline.simulate.cases import Case
from codrive.pipeline.simulate.collection import STATISTICS, ProgressLine, ShardStatistics, SimulatorShards, batches


def run(context: Context) -> None:
    params = context.params
    folders: dict[str, list[Path]] = {name: [] for name in (*params.simulate.sets, "long")}
    for batch in batches(params, context.code):
        root = context.state / batch.simulator
        if params.runtime.collection:
            results = _adopt(batch, SharedStore(params.runtime.collection), root)
        else:
            results = run_units(
                "Simulating shards", batch.shards, batch.make_worker, root, batch.key, batch.pool, ProgressLine()
            )
        for name, folder in results.items():
            folders[batch.shards[name][0].source].append(folder)
    for name, parts in folders.items():
        merge_sets(parts, layout.SIMULATED_CLIPS / name)
        total = ShardStatistics()
        for part in parts:
            total.add(ShardStatistics(**json.loads((part / STATISTICS).read_text())))
        (layout.SIMULATED_CLIPS / name / STATISTICS).write_text(json.dumps(vars(total), indent=1, sort_keys=True))
        say(f"{name}: {total.clips} clips, {total}")
        for town, modes in total.missing_modes.items():
            say(f"  {town} cannot hold {', '.join(modes)}; its cases are shared among the other modes")


def _adopt(batch: SimulatorShards, shared: SharedStore, root: Path) -> dict[str, Path]:
    entries = entries_of(batch.shards, batch.key)
    if missing := set(entries.values()) - shared.entries() - LocalStore(root).entries():
        raise UserError(
            f"runtime.collection lacks {len(missing)} of the {len(entries)} shards for these settings.\n"
            "Run `codrive collect` to finish it, or clear runtime.collection to simulate here."
        )

    def fetch(cases: list[Case], folder: Path) -> None:
        shared.fetch(entries[cases[0].id], folder)

    return run_units("Adopting shards", batch.shards, lambda: fetch, root, batch.key, WorkerPool())
