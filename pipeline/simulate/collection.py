"""All the shards that the parameters ask for, and the workers that film them."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_hash, require_within
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.core.tables import LARGEST_TEXT
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.simulation import CaseSet, Simulate
from codrive.pipeline.runner.stores import SharedStore
from codrive.pipeline.runner.units import WorkerPool, fill_store
from codrive.pipeline.simulate.builtin import RENDERER_VERSION
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.simulate.scenario import Simulator

STATISTICS = "statistics.json"
Shards = dict[str, list[Case]]


def list_shards(source: str, cases: CaseSet, settings: Simulate) -> Shards:
    """Town by town, with equal shares. A generated town's name holds its set's, so no two sets share one."""
    towns = (
        cases.towns
        if isinstance(cases.towns, tuple)
        else [f"{source}-seed{settings.seed}-town{n}" for n in range(cases.towns)]
    )
    shards = {}
    for index, town in enumerate(towns):
        numbers = range(index * cases.cases // len(towns), (index + 1) * cases.cases // len(towns))
        town_hash = file_hash(Path(town)) if town in cases.map_files else ""
        for start in range(0, len(numbers), settings.cases_per_shard):
            shard = [
                Case(
                    f"{source}-{number:06d}",
                    source,
                    town,
                    cases.style,
                    cases.vehicles,
                    number,
                    settings.seed,
                    cases.truth_every,
                    town_hash,
                    cases.is_varied(index),
                    cases.frames,
                )
                for number in numbers[start : start + settings.cases_per_shard]
            ]
            shards[shard[0].id] = shard
    return shards


def require_unseen_maps(settings: Simulate) -> None:
    """A copy or a revision of a benchmark's map, under any name, must not be trained on."""
    unseen = [town for cases in (settings.benchmark, settings.long) if cases for town in cases.map_files]
    for trained in (*settings.pairs.map_files, *settings.stand_in.map_files):
        for scored in unseen:
            smaller, larger = sorted(map(_road_pieces, (trained, scored)), key=len)
            if len(smaller & larger) > len(smaller) / 2:
                raise UserError(f"{scored} is a benchmark town, and has the roads of the training town {trained}.")


def _road_pieces(town: str) -> set[tuple[float, ...]]:
    """Where each piece of a map's reference lines starts, and its length, to a decimetre."""
    require_within(Path(town), LARGEST_TEXT, UserError)
    elements = re.findall(rb"<(?:\w+:)?geometry\s[^>]*", Path(town).read_bytes())
    attributes = [
        sorted(re.findall(rb"""\s(x|y|length)=["']([-+]?[\d.]+(?:[eE][-+]?\d+)?)""", tag)) for tag in elements
    ]
    return {tuple(round(float(value), 1) for _, value in piece) for piece in attributes}


def open_simulator(name: str, params: Params) -> Simulator:
    """Imported late: a worker needs only one of them."""
    if name == "builtin":
        from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator

        return BuiltinSimulator()
    from codrive.pipeline.simulate.carla.simulator import CarlaSimulator

    sets = [cases for cases in params.simulate.sets.values() if cases.simulator == name]
    return CarlaSimulator(params.runtime.carla, {town for cases in sets for town in cases.named_towns})


@dataclass
class ShardStatistics:
    clips: int = 0
    rejections: Counter[str] = field(default_factory=Counter)
    missing_modes: dict[str, list[str]] = field(default_factory=dict)  # by town

    def add(self, other: "ShardStatistics") -> None:
        self.clips += other.clips
        self.rejections.update(other.rejections)
        self.missing_modes |= other.missing_modes

    def __str__(self) -> str:
        reasons = ", ".join(f"{reason} {count}" for reason, count in self.rejections.most_common())
        share = self.clips / max(self.clips + self.rejections.total(), 1)
        return f"yield {share:.0%}" + (f", rejected: {reasons}" if reasons else "")


class ProgressLine:
    """Turns finished shards into a line of progress."""

    def __init__(self) -> None:
        self.total = ShardStatistics()
        self.started = time.monotonic()

    def __call__(self, shard: ShardStatistics) -> str:
        self.total.add(shard)
        return f"{3600 * self.total.clips / (time.monotonic() - self.started):,.0f} clips/h, {self.total}"


class ShardWorker:
    def __init__(self, simulator: str, params: Params) -> None:
        settings = params.simulate
        self.recorder = Recorder(open_simulator(simulator, params), params.clips, settings.planning, settings.rig)

    def __call__(self, cases: list[Case], folder: Path) -> ShardStatistics:
        statistics = ShardStatistics(clips=len(cases))

        def clips() -> Iterator[Clip]:
            for case in cases:
                clip, rejections = self.recorder.record(case)
                statistics.rejections += rejections
                yield clip

        write_shard(folder, cases[0].id, clips())
        planner = self.recorder.planner(cases[0])
        if cases[0].vehicles > 1 and (
            missing := [mode for mode in planner.planning.modes if mode not in planner.held_modes]
        ):
            statistics.missing_modes[cases[0].town] = list(missing)
        (folder / STATISTICS).write_text(json.dumps(vars(statistics), sort_keys=True))
        return statistics

    def close(self) -> None:
        self.recorder.simulator.close()


@dataclass(frozen=True)
class SimulatorShards:
    """The shards that one kind of simulator films."""

    simulator: str
    shards: Shards
    make_worker: partial[ShardWorker]
    key: str
    pool: WorkerPool


def batches(params: Params, code: str) -> Iterator[SimulatorShards]:
    settings = params.simulate
    require_unseen_maps(settings)
    carla = params.runtime.carla
    key = digest(code, params.clips, settings.planning, settings.rig)
    pools = {
        "carla": WorkerPool(
            len(carla.attach) or carla.servers, 0 if carla.attach else carla.gpus_per_server, isolated=True
        ),
        "builtin": WorkerPool(params.runtime.workers),
    }
    for simulator, pool in pools.items():
        sets = [
            list_shards(name, cases, settings) for name, cases in settings.sets.items() if cases.simulator == simulator
        ]
        if shards := {name: shard for shards in sets for name, shard in shards.items()}:
            filmed_by = (simulator, RENDERER_VERSION) if simulator == "builtin" and RENDERER_VERSION > 1 else simulator
            yield SimulatorShards(
                simulator, shards, partial(ShardWorker, simulator, params), digest(key, filmed_by), pool
            )


def collect(params: Params, code: str) -> None:
    where = params.runtime.collection
    # A job runs in a temporary copy of its folder, where a relative path would lose the clips.
    if not where or not ("://" in where or Path(where).expanduser().is_absolute()):
        raise UserError("set runtime.collection to an absolute path or a URL that every worker can write to.")
    store = SharedStore(where)
    store.require_writable()
    for batch in batches(params, code):
        fill_store(
            f"Collecting shards ({batch.simulator})",
            batch.shards,
            batch.make_worker,
            store,
            batch.key,
            batch.pool,
            ProgressLine(),
        )
