"""A closed loop with the model in outputs/model: its frame rate, and its cost late in a drive and in a long convoy."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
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
MEASURED_STEPS = 10


def convoy(clip: Clip, vehicles: int, frames: range) -> Cameras:
    """Copies of the clip's first vehicle, one behind the other, driving straight on."""
    cameras = clip_cameras(clip)
    rig = cameras.world_from_camera[:, :1, :1].repeat(1, len(frames), vehicles, 1, 1, 1)
    ahead = torch.nn.functional.normalize(rig[0, 0, 0, clip.meta.front, :2, 2], dim=0)
    metres = SPEED / RATE * torch.tensor(frames)[:, None] - GAP * torch.arange(vehicles)
    rig[..., :2, 3] += metres[..., None, None] * ahead
    return replace(cameras, world_from_camera=rig, intrinsics=cameras.intrinsics[:, :1].repeat(1, vehicles, 1, 1, 1))


class ConvoyDrive:
    def __init__(self, pipeline: CoDrivePipeline, clip: Clip, vehicles: int) -> None:
        self.cameras = partial(convoy, clip, vehicles)
        first_frames = np.repeat(clip.frames()[:1, :, 0], vehicles, axis=0)
        self.rollout = pipeline.start(first_frames, self.cameras(range(1)), clip.meta.description or "")
        self.frame = 1

    def timed_step(self) -> float:
        frames = range(self.frame, self.frame + self.rollout.frames_per_step)
        cameras = self.cameras(frames)
        self.frame = frames.stop
        started = time.perf_counter()
        self.rollout.step(cameras)
        return time.perf_counter() - started

    def until(self, seconds: int) -> list[float]:
        return [self.timed_step() for _ in range(self.frame, seconds * RATE, self.rollout.frames_per_step)]


def in_turns(first: ConvoyDrive, second: ConvoyDrive) -> tuple[float, float]:
    """Each one's usual step. They take turns, since a shared machine's speed drifts."""
    ones, others = zip(*((first.timed_step(), second.timed_step()) for _ in range(MEASURED_STEPS)), strict=True)
    return median(ones), median(others)


def megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)


def run() -> Iterator[Result]:
    if not layout.MODEL.exists():
        print(f"rollout: not run, because `make run` has not made {layout.MODEL}")
        return
    pipeline = load_pipeline(layout.MODEL, DEVICE.type)
    clip = next(read_clips(layout.BENCHMARK))
    early, late = (ConvoyDrive(pipeline, clip, 2) for _ in range(2))
    early.until(6)
    steps = late.until(6)
    early_megabytes = megabytes()
    steps += late.until(60)
    late_megabytes = megabytes()
    early_seconds, late_seconds = in_turns(early, late)
    rate = pipeline.time_stride / median(steps)
    yield Result("rollout, two vehicles: against real time", rate, RATE, "frames/s", target=2, is_cost=False)
    yield Result("rollout: a step at 60 s, against one at 6 s", late_seconds, early_seconds, "s", target=1 / 1.1)
    yield Result("rollout: memory at 60 s, against that at 6 s", late_megabytes, early_megabytes, "MB", target=1 / 1.1)

    pipeline.transformer.register_to_config(reach=REACH)
    sixteen, eight = in_turns(*(ConvoyDrive(pipeline, clip, vehicles) for vehicles in (16, 8)))
    yield Result("rollout: a step for 16 vehicles, against 8", sixteen, eight, "s", target=1 / 2.5)
