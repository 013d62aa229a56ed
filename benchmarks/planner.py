"""Valid trajectory pairs per second, against appendix A.1 taken literally, on the same OpenDRIVE towns.

Set CODRIVE_TOWNS to a folder of .xodr files. Both sides use A.1's filters and 81 frames. Ours pairs up routes that it
has sampled together, so only pairs that share no route are counted, and its time includes reading the map.
"""

import math
import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

import carla
import numpy as np

from benchmarks.measure import Result
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.simulate.opendrive import read_opendrive
from codrive.pipeline.simulate.planner import Planner

SECONDS = 10
Route = list[tuple[float, float, float]]


def literal_route(spawn: carla.Waypoint, rng: random.Random) -> Route | None:
    step, waypoint, route = rng.uniform(4.8, 8.8) / 10, spawn, []
    for _ in range(81):
        transform = waypoint.transform
        route.append((transform.location.x, transform.location.y, math.radians(transform.rotation.yaw)))
        if not (branches := waypoint.next(step)):
            return None
        waypoint = rng.choice(branches)
    return route


def passes(a: np.ndarray, b: np.ndarray) -> bool:
    """A.1's filters, on [time, (x, y, yaw)]."""
    offset = b[:, :2] - a[:, :2]
    distance = np.hypot(*offset.T)
    if not (8 <= distance.min() <= 34 and (distance <= 30).sum() >= 24 and (distance <= 22).sum() >= 10):
        return False
    # The three sectors together are the half plane ahead.
    seen = [
        ((sign * (offset[:, 0] * np.cos(yaw) + offset[:, 1] * np.sin(yaw)) >= 0) & (distance <= 42)).sum()
        for sign, yaw in ((1, a[:, 2]), (-1, b[:, 2]))
    ]
    return bool(max(seen) >= 24 and min(seen) >= 8)


def literal_pairs(path: Path) -> Iterator[int]:
    # Without a server a map has no spawn points; these lie where they would, on lanes outside junctions.
    town = carla.Map(path.stem, path.read_text())
    spawns, rng = [spawn for spawn in town.generate_waypoints(10.0) if not spawn.is_junction], random.Random(0)
    while True:
        a, b = (literal_route(spawn, rng) for spawn in rng.sample(spawns, 2))
        yield a is not None and b is not None and passes(np.array(a), np.array(b))


def our_pairs(path: Path) -> Iterator[int]:
    params = validated(preset("paper"), "paper")
    planner = Planner(read_opendrive(path), 81, params.simulate.planning, params.simulate.rig)
    for pairs in planner.valid_pairs(None, np.random.default_rng(0)):
        used: set[bytes] = set()
        for a, b in zip(pairs.a, pairs.b, strict=True):
            if used.isdisjoint(routes := {a[:2].tobytes(), b[:2].tobytes()}):
                assert passes(a[:, [0, 1, 3]], b[:, [0, 1, 3]])
                used |= routes
        yield len(used) // 2


def milliseconds_a_pair(counts: Iterator[int]) -> float:
    started, found = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS or not found:
        found += next(counts)
    return 1000 * (time.perf_counter() - started) / found


def run() -> Iterator[Result]:
    if not (towns := sorted(Path(os.environ.get("CODRIVE_TOWNS", "maps")).glob("*.xodr"))):
        print("planner: not run, because neither CODRIVE_TOWNS nor maps/ holds .xodr files")
    for town in towns:
        ours, literal = milliseconds_a_pair(our_pairs(town)), milliseconds_a_pair(literal_pairs(town))
        yield Result(f"planner, {town.stem}: time per valid pair", ours, literal, "ms", target=20)
