"""Every score of one method on one case."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.evaluate import instances, trajectories
from codrive.pipeline.evaluate.frechet import Extractor, feature_metrics, load_extractor
from codrive.pipeline.evaluate.matching import MATCHERS, flow_matches
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED, Method
from codrive.pipeline.evaluate.odometry import chained, depth_steps
from codrive.pipeline.evaluate.perceiver import Perceiver, Percept
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.psnr import RigVideos, best_blur_psnr, psnr
from codrive.pipeline.evaluate.road_odometry import road_steps
from codrive.pipeline.evaluate.scenes import LiftedView, scene_errors
from codrive.pipeline.evaluate.tracking import static_pixels, track_vehicles, with_depths
from codrive.pipeline.params.evaluation import Evaluate

type CameraIndex = tuple[int, int]  # vehicle and view


@dataclass
class CaseScores:
    """Each metric as a list of observations, which is empty where it is undefined."""

    observations: dict[str, list[float]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # table 5's gates, and odometry's steps
    le_at: list[str] = field(default_factory=list)  # which observation each LE belongs to
    paths: list[dict[str, Any]] = field(default_factory=list)
    boxes: list[dict[str, Any]] = field(default_factory=list)


def score_control(
    scores: CaseScores,
    frames: RigVideos,
    calibration: Calibration,
    percepts: dict[CameraIndex, Percept],
    settings: Evaluate,
) -> None:
    front = frames.shape[1] // 2
    for vehicle, video in enumerate(frames[:, front]):
        if settings.camera_height:
            matches = flow_matches(video, np.ones(video.shape[:3], bool))
            path, failures = chained(
                road_steps(matches, video, calibration.intrinsics[vehicle, front], settings.camera_height)
            )
        else:
            percept = percepts[vehicle, front]
            matches = MATCHERS[settings.matcher](video, static_pixels(percept.boxes, *video.shape[1:3]))
            path, failures = chained(depth_steps(matches, percept.depth, percept.intrinsics))
        recovered, commanded = trajectories.aligned(path, calibration.world_from_camera[:, vehicle, front, :2, 3])
        scores.observations.setdefault("ade", []).append(trajectories.ade(recovered, commanded))
        scores.observations.setdefault("dtw", []).append(trajectories.dtw(recovered, commanded))
        scores.counts.update(steps=len(video) - 1, failed_steps=failures)
        scores.paths.append({"recovered": recovered.round(3).tolist(), "commanded": commanded.round(3).tolist()})


def score_scene(scores: CaseScores, calibration: Calibration, percepts: dict[CameraIndex, Percept]) -> None:
    static = {camera: static_pixels(percept.boxes, *percept.depth.shape[1:]) for camera, percept in percepts.items()}
    chamfers = []
    errors = []
    for time, poses in enumerate(calibration.world_from_camera):
        rigs: list[list[LiftedView]] = [[] for _ in poses]
        for camera, percept in percepts.items():
            rigs[camera[0]].append(
                LiftedView(percept.depth[time], static[camera][time], calibration.intrinsics[camera], poses[camera])
            )
        for a, b in combinations(rigs, 2):
            chamfer, frame_errors = scene_errors(a, b, time)
            chamfers += [] if chamfer is None else [chamfer]
            errors += frame_errors
    scores.observations |= {
        name: [float(np.mean(values))] if values else [] for name, values in (("cd", chamfers), ("re", errors))
    }


def score_instances(
    scores: CaseScores,
    frames: RigVideos,
    calibration: Calibration,
    percepts: dict[CameraIndex, Percept],
    tracker: str,
    sideways: float = 0.0,
) -> None:
    """`sideways` moves each target that many metres to its right, for the sensitivity analysis."""
    poses = calibration.world_from_camera
    moved = poses.copy()
    moved[..., :3, 3] += sideways * poses[:, :, poses.shape[2] // 2, None, :3, 0]
    hits = scores.observations.setdefault("hit", [])
    errors = scores.observations.setdefault("le", [])
    for observer, other in permutations(range(len(frames)), 2):
        for view, video in enumerate(frames[observer]):
            cameras = poses[:, observer, view]
            intrinsics = calibration.intrinsics[observer, view]
            percept = percepts[observer, view]
            target = instances.expected(moved[:, other], cameras, intrinsics, *video.shape[1:3])
            scores.counts.update(target.gates)
            if not target.window:
                continue
            found = with_depths(track_vehicles(tracker, video, percept.boxes), percept.depth)
            hits.append(instances.soft_hit(target, found))
            for time, error in instances.localisation_errors(target, found, cameras, intrinsics).items():
                errors.append(error)
                scores.le_at.append(f"{observer} {view} {other} {time}")
            for time in target.window:
                drawn = {
                    "expected": target.boxes[time].round(1).tolist(),
                    "detected": found[time].boxes[found[time].scores >= PROTOCOL.confident].round(1).tolist(),
                }
                scores.boxes.append({"vehicle": observer, "view": view, "time": time} | drawn)


@dataclass(frozen=True)
class ScoringJob:
    row: Row
    method: str
    stamp: str


@dataclass
class Scorer:
    clips: Path
    methods: dict[str, Method]
    perceiver: Perceiver
    with_features: bool

    def __call__(self, job: ScoringJob, folder: Path) -> None:
        clip = read_clip(self.clips, job.row)
        recorded = clip.frames()
        frames = self.methods[job.method].frames(clip, recorded)
        scores = self.score(clip, frames, exact=job.method == EXACT)
        if job.method not in (RECORDED, EXACT):
            scores.observations["psnr"] = [psnr(frames, recorded)]
        if job.method == FROZEN:
            scores.observations["blurred_psnr"] = [best_blur_psnr(recorded)]
        (folder / "scores.json").write_text(json.dumps(vars(scores)))
        if job.method != EXACT and self._extractors:
            with torch.no_grad():
                videos = (
                    torch.tensor(frames[:, :, 1:], device=self.perceiver.device).flatten(0, 1).movedim(-1, 2).float()
                )
                for metric, extract in self._extractors.items():
                    np.save(folder / f"{metric}.npy", extract(videos).float().cpu().numpy())

    def perceive(self, clip: Clip, frames: RigVideos, exact: bool = False) -> dict[CameraIndex, Percept]:
        vehicles, views = frames.shape[:2]
        alone = [] if self.perceiver.settings.camera_height else [(0, views // 2)]
        cameras = [(vehicle, view) for vehicle in range(vehicles) for view in range(views)] if vehicles > 1 else alone
        return {
            camera: self.perceiver(np.ascontiguousarray(frames[camera]), clip, camera[0], camera[1], exact)
            for camera in cameras
        }

    def score(self, clip: Clip, frames: RigVideos, exact: bool = False) -> CaseScores:
        assert clip.calibration is not None
        scores = CaseScores()
        percepts = self.perceive(clip, frames, exact)
        settings = self.perceiver.settings
        score_control(scores, frames, clip.calibration, percepts, settings)
        if len(frames) > 1:
            score_scene(scores, clip.calibration, percepts)
            score_instances(scores, frames, clip.calibration, percepts, settings.tracker)
        return scores

    @cached_property
    def _extractors(self) -> dict[str, Extractor]:
        metrics = feature_metrics(self.perceiver.settings) if self.with_features else {}
        return {name: load_extractor(name, settings, self.perceiver.device) for name, settings in metrics.items()}
