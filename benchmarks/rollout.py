"""A closed loop with the model in outputs/model: its frame rate, and its cost late in a drive and in a long convoy."""

import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import numpy as np
import psutil
import torch

from benchmarks.measure import DEVICE, Result
from codrive.models import Cameras, CoDrivePipeline
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.model_io.loading import load_pipeline

GAP = 15.0  # metres
SPEED = 7.0
REACH = 35.0
MEASURED_STEPS = 8


def convoy(clip: Clip, vehicles: int, frames: range) -> Cameras:
    """Copies of the clip's first vehicle, one behind the other, driving straight on."""
    cameras = clip_cameras(clip)
    rig = cameras.world_from_camera[:, :1, :1].repeat(1, len(frames), vehicles, 1, 1, 1)
    ahead = torch.nn.functional.normalize(rig[0, 0, 0, clip.meta.front, :2, 2], dim=0)
    metres = SPEED / RATE * torch.tensor(frames)[:, None] - GAP * torch.arange(vehicles)
    rig[..., :2, 3] += metres[..., None, None] * ahead
    return replace(cameras, world_from_camera=rig, intrinsics=cameras.intrinsics[:, :1].repeat(1, vehicles, 1, 1, 1))


def drive(pipeline: CoDrivePipeline, clip: Clip, vehicles: int, seconds: int) -> list[tuple[float, float]]:
    """Each step's seconds, and the process's megabytes after it."""
    first_frames = np.repeat(clip.frames()[:1, :, 0], vehicles, axis=0)
    rollout = pipeline.start(first_frames, convoy(clip, vehicles, range(1)), clip.meta.description or "")
    costs = []
    for start in range(1, seconds * RATE, rollout.frames_per_step):
        cameras = convoy(clip, vehicles, range(start, start + rollout.frames_per_step))
        started = time.perf_counter()
        rollout.step(cameras)
        costs.append((time.perf_counter() - started, psutil.Process().memory_info().rss / 1e6))
    return costs


def latest(costs: list[tuple[float, float]]) -> tuple[float, float]:
    seconds, megabytes = zip(*costs[-MEASURED_STEPS:], strict=True)
    return median(seconds), max(megabytes)


def run() -> Iterator[Result]:
    if not layout.MODEL.exists():
        print(f"rollout: not run, because `make run` has not made {layout.MODEL}")
        return
    pipeline = load_pipeline(layout.MODEL, DEVICE.type)
    clip = next(read_clips(layout.BENCHMARK))
    costs = drive(pipeline, clip, 2, 60)
    early_seconds, early_megabytes = latest(costs[: 6 * RATE // pipeline.time_stride])
    late_seconds, late_megabytes = latest(costs)
    rate = pipeline.time_stride / median(seconds for seconds, _ in costs)
    yield Result("rollout, two vehicles: against real time", rate, RATE, "frames/s", target=2, is_cost=False)
    yield Result("rollout: a step at 60 s, against one at 6 s", late_seconds, early_seconds, "s", target=1 / 1.1)
    yield Result("rollout: memory at 60 s, against that at 6 s", late_megabytes, early_megabytes, "MB", target=1 / 1.1)

    pipeline.transformer.register_to_config(reach=REACH)
    sixteen, eight = (latest(drive(pipeline, clip, vehicles, 4))[0] for vehicles in (16, 8))
    yield Result("rollout: a step for 16 vehicles, against 8", sixteen, eight, "s", target=1 / 2.5)
