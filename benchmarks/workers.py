"""The simulate stage on two workers and two cores, against one of each. Ray's start counts."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from benchmarks.measure import Result, race
from benchmarks.shell import new_workspace, shell
from codrive.pipeline.core import layout
from codrive.pipeline.core.files import tree_hashes


def run() -> Iterator[Result]:
    cores = list(map(str, sorted(os.sched_getaffinity(0))))
    for towns in (2, 16):
        sets = (
            f"pairs: {{cases: {24 * towns}, towns: {towns}}}, stand_in: {{cases: 0}}, benchmark: {{cases: 2, towns: 1}}"
        )
        settings = [f"simulate={{seed: 7, {sets}}}", "cases.simulated=2"]
        rivals = []
        folders = []
        for workers in (2, 1):
            folders.append(
                folder := new_workspace(f"workers-{workers}", "quick", *settings, f"runtime.workers={workers}")
            )
            shell(folder, "codrive", "stage", "fingerprint")
            rivals.append(
                partial(shell, folder, "taskset", "-c", ",".join(cores[:workers]), "codrive", "stage", "simulate")
            )
        yield from race(f"simulating {24 * towns} cases on two workers", rivals[0], rivals[1], target=1.7, rounds=1)
        assert tree_hashes(folders[0] / layout.DATA) == tree_hashes(folders[1] / layout.DATA)
        for folder in folders:
            shutil.rmtree(folder)
