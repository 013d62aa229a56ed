"""Valid trajectory pairs per second, against appendix A.1 taken literally, on the same OpenDRIVE towns.

Set CODRIVE_TOWNS to a folder of .xodr files. Both sides use A.1's filters and 81 frames. Ours pairs up routes that it
has sampled together, so only pairs that share no route are counted, and its time includes reading the map.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import planner_literal
from benchmarks.measure import Result
from benchmarks.planner_literal import milliseconds_a_pair, passes
from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.simulate.carla.environment import client_environment
from codrive.pipeline.simulate.opendrive import read_opendrive
from codrive.pipeline.simulate.planner import Planner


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


def run() -> Iterator[Result]:
    if not (towns := sorted(Path(os.environ.get("CODRIVE_TOWNS", "maps")).glob("*.xodr"))):
        print("planner: not run, because neither CODRIVE_TOWNS nor maps/ holds .xodr files")
    for town in towns:
        client = client_environment(Path("build/carla"))
        client.install()
        ours = milliseconds_a_pair(our_pairs(town))
        literal = float(subprocess.check_output([client.python, "-I", planner_literal.__file__, town]).split()[-1])
        yield Result(f"planner, {town.stem}: time per valid pair", ours, literal, "ms", target=20)
