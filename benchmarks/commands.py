"""Commands timed from the shell, against their limits. It leaves a finished `quick` workspace, for `sampling`."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Result, seconds
from benchmarks.shell import new_workspace, shell
from codrive.pipeline.clips.shards import MANIFEST, SCHEMA, read_manifest
from codrive.pipeline.core import layout

# As the paper's sources give.
CLIPS = 900_000
SHARDS = 12_000


def fill_with_clips(workspace: Path) -> None:
    """A full manifest beside tiny shards, which DVC is told to accept. It reads neither while their times stay."""
    (folder := workspace / layout.REAL_CLIPS).joinpath(MANIFEST).unlink()
    rows = read_manifest(workspace / layout.BENCHMARK).take(np.zeros(CLIPS, int)).to_pydict()
    rows |= {"id": [f"clip-{n}" for n in range(CLIPS)], "shard": [f"{n % SHARDS}.tar" for n in range(CLIPS)]}
    pq.write_table(pa.table(rows, SCHEMA), folder / MANIFEST)
    for number in range(SHARDS):
        (folder / f"{number}.tar").write_text(str(number))
    shell(workspace, "dvc", "commit", "--force")


def idle_repro(workspace: Path, name: str) -> Result:
    assert shell(workspace, "dvc", "repro").count("Running stage") == 1  # the fingerprint
    (taken,) = seconds(partial(shell, workspace, "dvc", "repro"), rounds=3)
    return Result(f"dvc repro with nothing to do, {name}, against 5 s", taken, 5, "s", target=1)


def run() -> Iterator[Result]:
    smoke = new_workspace("smoke", "smoke", "runtime.workers=0")
    for command, target in (("--help", 1), ("parameters", None), ("estimate", None), ("clean", None)):
        (taken,) = seconds(partial(shell, smoke, "codrive", command))
        yield Result(f"codrive {command}, against half a second", taken, 0.5, "s", target)
    (start_up,) = seconds(partial(shell, smoke, "dvc", "repro"), rounds=1)
    yield idle_repro(smoke, "`smoke`")
    fill_with_clips(smoke)
    yield idle_repro(smoke, f"{CLIPS:,} clips in {SHARDS:,} shards")
    shutil.rmtree(smoke)

    # `smoke` starts the same processes and Ray as often, and does next to no work. So it bounds the start-up.
    (whole,) = seconds(partial(shell, quick := new_workspace("quick", "quick"), "dvc", "repro"), rounds=1)
    yield Result("start-up: all of `smoke`, against all of `quick`", start_up, whole, "s", target=5)
    yield idle_repro(quick, "`quick`")
