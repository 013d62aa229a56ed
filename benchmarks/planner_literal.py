"""Appendix A.1's planner taken literally. Run with CARLA's Python and a map, it prints the milliseconds a pair."""

import math
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

SECONDS = 10
Route = list[tuple[float, float, float]]


def literal_route(spawn: Any, rng: random.Random) -> Route | None:
    step = rng.uniform(4.8, 8.8) / 10
    waypoint = spawn
    route = []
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
    import carla

    # Without a server a map has no spawn points; these lie where they would, on lanes outside junctions.
    town = carla.Map(path.stem, path.read_text())
    spawns = [spawn for spawn in town.generate_waypoints(10.0) if not spawn.is_junction]
    rng = random.Random(0)
    while True:
        a, b = (literal_route(spawn, rng) for spawn in rng.sample(spawns, 2))
        yield a is not None and b is not None and passes(np.array(a), np.array(b))


def milliseconds_a_pair(counts: Iterator[int]) -> float:
    started = time.perf_counter()
    found = 0
    while time.perf_counter() - started < SECONDS or not found:
        found += next(counts)
    return 1000 * (time.perf_counter() - started) / found


if __name__ == "__main__":
    print(milliseconds_a_pair(literal_pairs(Path(sys.argv[1]))))
