"""Films the training pairs, the stand-in drives and the benchmark, a shard at a time."""

import os
from functools import partial
from pathlib import Path

from codrive.pipeline import layout
from codrive.pipeline.clips.shards import merge_sets, write_shard
from codrive.pipeline.params.data import ClipSize
from codrive.pipeline.params.simulation import CaseSet, Simulate
from codrive.pipeline.seeds import digest
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, record_case
from codrive.pipeline.stages import Context
from codrive.pipeline.units import run_units


class Recorder:
    def __init__(self, size: ClipSize, settings: Simulate) -> None:
        # Mesa's threads cost more than they give on small frames, and there is a worker for each core.
        os.environ.setdefault("LP_NUM_THREADS", "0")
        self.size, self.settings, self.simulator = size, settings, BuiltinSimulator()

    def __call__(self, cases: list[Case], folder: Path) -> None:
        settings = self.settings
        clips = (
            record_case(case, self.simulator, self.size, settings.planning, settings.rig, settings.truth_every)
            for case in cases
        )
        write_shard(folder, cases[0].id, clips)


def list_shards(source: str, cases: CaseSet, settings: Simulate) -> dict[str, list[Case]]:
    """Each shard lies in one town. A town's name holds its set's, so no two sets share a town."""
    modes = (None,) if source == "stand_in" else settings.planning.modes
    shards = {}
    for town in range(cases.towns):
        numbers = range(town * cases.cases // cases.towns, (town + 1) * cases.cases // cases.towns)
        name = f"{source}-seed{settings.seed}-town{town}"
        for start in range(0, len(numbers), settings.cases_per_shard):
            shard = [
                Case(f"{source}-{number:06d}", source, name, cases.style, modes[number % len(modes)], settings.seed)
                for number in numbers[start : start + settings.cases_per_shard]
            ]
            shards[shard[0].id] = shard
    return shards


def run(context: Context) -> None:
    params, settings = context.params, context.params.simulate
    sets = {name: list_shards(name, cases, settings) for name, cases in settings if isinstance(cases, CaseSet)}
    folders = run_units(
        "Simulating shards",
        {name: shard for shards in sets.values() for name, shard in shards.items()},
        partial(Recorder, params.clips, settings),
        context.state,
        digest(context.code, params.clips, settings.planning, settings.rig, settings.truth_every),
        params.runtime.workers,
    )
    for name, shards in sets.items():
        merge_sets([folders[shard] for shard in shards], layout.SIMULATED_CLIPS / name)
