"""Is it still a street after 20 s, and the same street for everyone? `python -m benchmarks.long_drive [MODEL ...]`.

Run it in a workspace whose evaluator is fitted. The drives are in towns that no preset has.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.drives import cases, filmed, sized
from codrive.models import Cameras, CoDrivePipeline
from codrive.models.encoders import Frames
from codrive.models.sizes import front_view
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.continuity import VideoTexture
from codrive.pipeline.evaluate.frechet import frechet_distance
from codrive.pipeline.evaluate.odometry import chained
from codrive.pipeline.evaluate.perceiver import Perceiver
from codrive.pipeline.evaluate.psnr import psnr
from codrive.pipeline.evaluate.scoring import Scorer, camera_steps
from codrive.pipeline.generate.generator import filmed_anew
from codrive.pipeline.model_io.latents import clip_controls
from codrive.pipeline.model_io.loading import load_pipeline

DRIVES = 12
PARAMS = sized(20 * RATE + 1, 48, 80)
WINDOWS = {"first": slice(2 * RATE + 1), "last": slice(-2 * RATE - 1, None)}
HEAD_START = 5 * RATE  # frames by which A leads B
COMPARED = 3 * RATE  # frames of A's, which begin 2 s after its start
SLOWEST = 3.0  # m/s; at less, B sees those places from where it starts


def features(scorer: Scorer, videos: list[Frames], window: slice) -> np.ndarray:
    """FDD's rows for two seconds of every camera."""
    rows = []
    for frames in videos:
        part = frames[:, :, window]
        textures = [[VideoTexture(video) for video in rig] for rig in part]
        rows.append(scorer.features(part, textures, front_view(frames.shape[1]))["fdd"][:, 0])
    return np.concatenate(rows)


def speed_share(scorer: Scorer, videos: list[Frames], clips: list[Clip], window: slice) -> float:
    """How far odometry finds all vehicles to have come, as a share of the commanded way."""
    recovered = 0.0
    commanded = 0.0
    for frames, clip in zip(videos, clips, strict=True):
        assert clip.calibration is not None
        for vehicle in range(len(frames)):
            camera = vehicle, clip.meta.front
            video = frames[camera][window]
            percept = scorer.perceiver(video, clip, *camera)
            path, _ = chained(camera_steps(video, clip.calibration.intrinsics[camera], percept, PARAMS.evaluate))
            places = clip.calibration.world_from_camera[window, *camera, :3, 3]
            recovered += float(np.linalg.norm(path[-1]))
            commanded += float(np.linalg.norm(places[-1] - places[0]))
    return recovered / commanded


def agreement(pipeline: CoDrivePipeline, clip: Clip, remembers: bool) -> float:
    """The PSNR between A's and B's pictures from the same poses. Both follow the clip's first vehicle, 5 s apart."""
    alone = clip_controls(clip).of_cameras([0], list(range(len(clip.meta.views))))
    assert alone.vehicle_from_camera is not None
    poses = alone.cameras.world_from_camera

    def cameras(start: int, count: int) -> Cameras:
        both = torch.cat([poses[:, time : time + count] for time in (start + HEAD_START, start)], dim=2)
        return replace(alone.cameras, world_from_camera=both, intrinsics=alone.cameras.intrinsics.repeat(1, 2, 1, 1, 1))

    first_frames = clip.frames()[0, :, [HEAD_START, 0]]
    mounts = alone.vehicle_from_camera.repeat(2, 1, 1, 1)
    rollout = pipeline.start(first_frames, cameras(0, 1), clip.meta.description or "", vehicle_from_camera=mounts)
    steps = []
    for start in range(1, 2 * HEAD_START, rollout.frames_per_step):
        steps.append(rollout.step(cameras(start, rollout.frames_per_step)))
        if not remembers:
            rollout.memory = pipeline.remember(rollout.last_frames, rollout.last_controls)
    a, b = np.concatenate(steps, axis=2)
    return psnr(a[None, :, HEAD_START - COMPARED : HEAD_START], b[None, :, -COMPARED:])


def keeps_moving(clip: Clip) -> bool:
    assert clip.calibration is not None
    places = clip.calibration.world_from_camera[: 2 * HEAD_START, 0, 0, :3, 3]
    return bool(RATE * np.linalg.norm(np.diff(places, axis=0), axis=1).mean() > SLOWEST)


@torch.no_grad()
def main() -> None:
    clips = filmed(PARAMS, cases("long-drive", range(DRIVES), truth_every=0))
    scorer = Scorer(Path(), {}, Perceiver(PARAMS.evaluate, layout.PERCEPTION, "cpu"), with_features=True)
    recordings = [clip.frames() for clip in clips]
    recorded = {name: features(scorer, recordings, window) for name, window in WINDOWS.items()}
    # A model cannot know the far end of the street, so at best it shows another real place.
    elsewhere = frechet_distance(recorded["first"], recorded["last"])
    speed = speed_share(scorer, recordings, clips, WINDOWS["last"])
    print(f"the recordings: FDD {elsewhere:.0f} between first and last 2 s, {speed:.0%} of the commanded speed")
    for model in sys.argv[1:] or [str(layout.MODEL)]:
        pipeline = load_pipeline(Path(model), "cpu")
        videos = [filmed_anew(pipeline, clip, torch.Generator().manual_seed(0)) for clip in clips]
        for name, window in WINDOWS.items():
            score = frechet_distance(features(scorer, videos, window), recorded[name])
            speed = speed_share(scorer, videos, clips, window)
            print(f"{model}, {name} 2 s: FDD {score:.0f}, {speed:.0%} of the commanded speed")
        if pipeline.transformer.config["causal"]:
            moving = list(filter(keeps_moving, clips))
            kept, lost = (fmean(agreement(pipeline, clip, remembers) for clip in moving) for remembers in (True, False))
            print(f"{model}, {len(moving)} convoys: B agrees with A by {kept:.1f} dB, and without memory by {lost:.1f}")


if __name__ == "__main__":
    main()
