"""A fast sampler against the paper's 50 guided Euler steps: the `quick` model on 48 new cases, from the same noise."""

import json
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from benchmarks.drives import cases, filmed, quick_with
from benchmarks.measure import DEVICE, Result, race
from benchmarks.shell import ROOT, new_workspace, shell
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.suites import case_rows
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.benchmark import evaluate
from codrive.pipeline.evaluate.methods import Method
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.model_io.loading import load_pipeline

# The fast one was chosen on other cases than those below.
SAMPLERS = {
    "fast": {"steps": 17, "solver": "multistep", "guidance": 6, "guide_every": 6, "shift": 2.3},
    "plain": {"steps": 50, "solver": "euler", "guidance": 6, "guide_every": 1, "shift": 3},
}
HIGHER_IS_BETTER = ("hit", "psnr")


def generate(pipeline: Any, sampler: str, clips: list[Clip], videos: dict[str, list[Any]]) -> None:
    settings = dict(SAMPLERS[sampler])
    pipeline.scheduler.set_shift(settings.pop("shift"))
    pipeline.register_to_config(**settings, frames=clips[0].meta.frames)
    videos[sampler] = [
        pipeline(clip.frames()[:, :, 0], clip_cameras(clip), clip.meta.description, generator=torch.manual_seed(seed))
        for seed, clip in enumerate(clips)
    ]


def run() -> Iterator[Result]:
    workspace = ROOT / "quick" if (ROOT / "quick").exists() else new_workspace("quick", "quick")
    params = quick_with()
    shell(workspace, "dvc", "repro", "export", "perception")
    os.chdir(workspace)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:  # Mesa and Triton crash in one process
        clips = process.submit(filmed, params, cases("held_out", range(48), truth_every=0)).result()
        longer = process.submit(
            filmed, quick_with("clips.frames=41"), cases("longer", range(1), truth_every=0)
        ).result()
    torch.set_flush_denormal(True)
    pipeline = load_pipeline(layout.MODEL, DEVICE.type)
    videos: dict[str, list[Any]] = {}
    for chosen in (longer, clips):
        fast, plain = (partial(generate, pipeline, sampler, chosen, videos) for sampler in SAMPLERS)
        yield from race(f"sampling, {len(chosen)} of {chosen[0].meta.frames} frames", fast, plain, target=4, rounds=1)

    with tempfile.TemporaryDirectory() as scratch:
        write_shard(folder := Path(scratch), "cases", clips)
        for sampler, own in videos.items():
            (folder / sampler).mkdir()
            pairs = zip(clips, own, strict=True)
            made = (Clip.from_frames(c.id, c.meta, video, params.clips.crf, c.calibration) for c, video in pairs)
            write_shard(folder / sampler, "cases", made)
        methods = [Method(sampler, folder / sampler) for sampler in SAMPLERS]
        cells = evaluate(folder, case_rows(folder), methods, params, folder / "scores", folder / "store", "")
    for metric, cell in cells["plain"].items():
        ours = cells["fast"][metric]["value"]
        theirs = cell["value"]
        span = json.dumps(cell.get("difference_interval"))
        name = f"sampling, {metric}, with plain less fast in {span}"
        yield Result(
            name,
            ours,
            theirs,
            "",
            target=0.95 if metric in HIGHER_IS_BETTER else 1 / 1.05,
            is_cost=metric not in HIGHER_IS_BETTER,
        )
