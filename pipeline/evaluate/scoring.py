"""Every score of one method on one case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.evaluate import trajectories
from codrive.pipeline.evaluate.case_scores import CameraIndex, CaseScores
from codrive.pipeline.evaluate.continuity import Credit, VideoTexture, credit, motion_features
from codrive.pipeline.evaluate.frechet import Extractor, feature_metrics, load_extractor
from codrive.pipeline.evaluate.matching import MATCHERS
from codrive.pipeline.evaluate.methods import EXACT, FROZEN, RECORDED, Method
from codrive.pipeline.evaluate.odometry import CameraStep, chained, depth_steps, jolts
from codrive.pipeline.evaluate.perceiver import Perceiver, Percept
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.psnr import RigVideos, best_blur_psnr, psnr, psnr_by_frame
from codrive.pipeline.evaluate.road_odometry import road_steps
from codrive.pipeline.evaluate.scenes import LiftedView, scene_errors
from codrive.pipeline.evaluate.targets import Targets, score_instances
from codrive.pipeline.evaluate.tracking import static_pixels
from codrive.pipeline.params.evaluation import Evaluate

type Percepts = Mapping[CameraIndex, Percept]


def score_control(
    scores: CaseScores, frames: RigVideos, calibration: Calibration, percepts: Percepts, settings: Evaluate
) -> None:
    """ADE and DTW of each vehicle, from the view that looks ahead."""
    length = frames.shape[2]
    for vehicle in range(len(frames)):
        camera = vehicle, calibration.front
        video = frames[camera][: scores.credited(camera, length)]
        steps = (
            camera_steps(video, calibration.intrinsics[camera], percepts.get(camera), settings)
            if len(video) > 1
            else []
        )
        if scores.credits and (fault := _undriven(steps)):
            steps = steps[: fault.frames - 1]
            for view in range(frames.shape[1]):
                scores.discredit((vehicle, view), fault)
        path, failures = chained(steps + [None] * (length - 1 - len(steps)))
        commanded = trajectories.commanded_path(calibration.world_from_camera[:, *camera])
        recovered, commanded = trajectories.aligned(path, commanded)
        displacements = trajectories.displacements(recovered, commanded)
        scores.add("ade", [displacements.mean()], enumerate(displacements))
        warped = trajectories.dtw_so_far(recovered, commanded)
        scores.add("dtw", [warped[-1]], enumerate(warped))
        scores.counts.update(steps=length - 1, failed_steps=failures)
        scores.paths.append({"recovered": recovered.round(3).tolist(), "commanded": commanded.round(3).tolist()})


def _undriven(steps: list[CameraStep]) -> Credit | None:
    """A picture that zooms or trembles goes on smoothly from its first frame, and is still no drive through a scene."""
    jolted = jolts(steps)
    wrong = sorted([*jolted, *(index for index, step in enumerate(steps) if step is None)])
    least = PROTOCOL.least_evidence * len(steps)
    if len(jolted) > max(least, 1) or len(steps) - len(wrong) < least:
        return Credit(wrong[0] + 1, "no vehicle's motion explains its front view")
    return None


def camera_steps(
    video: np.ndarray, intrinsics: np.ndarray, percept: Percept | None, settings: Evaluate
) -> list[CameraStep]:
    if (video == video[0]).all():
        return [np.eye(4)] * (len(video) - 1)
    if settings.camera_height:
        return road_steps(video, intrinsics, settings.camera_height)
    assert percept is not None
    matches = MATCHERS[settings.matcher](video, static_pixels(percept.boxes[: len(video)], *video.shape[1:3]))
    return list(depth_steps(matches, percept.depth, percept.intrinsics))


def score_scene(scores: CaseScores, calibration: Calibration, percepts: Percepts) -> None:
    """CD and RE, between each two vehicles."""
    static = {camera: static_pixels(percept.boxes, *percept.depth.shape[1:]) for camera, percept in percepts.items()}
    timelines: dict[str, list[tuple[int, float]]] = {"cd": [], "re": []}
    for time, poses in enumerate(calibration.world_from_camera):
        rigs: list[list[LiftedView]] = [[] for _ in poses]
        for camera, percept in percepts.items():
            rigs[camera[0]].append(
                LiftedView(percept.depth[time], static[camera][time], calibration.intrinsics[camera], poses[camera])
            )
        for a, b in combinations(rigs, 2):
            chamfer, errors = scene_errors(a, b, time)
            if chamfer is not None:
                timelines["cd"].append((time, chamfer))
            timelines["re"] += [(time, error) for error in errors]
    for metric, timeline in timelines.items():
        scores.add(metric, [float(np.mean([value for _, value in timeline]))] if timeline else [], timeline)


def judge_continuity(scores: CaseScores, clip: Clip, textures: list[list[VideoTexture]], recorded: RigVideos) -> None:
    """Note how many frames of each view count."""
    scores.credits = np.full(recorded.shape[:2], clip.meta.frames).tolist()
    for vehicle, rig in enumerate(textures):
        credits = [
            credit(own, VideoTexture(recorded[vehicle, view]), view == clip.meta.front) for view, own in enumerate(rig)
        ]
        ahead = credits[clip.meta.front]
        for view, own in enumerate(credits):
            scores.discredit((vehicle, view), own)
            # To the sides the scene rushes past, and a cut can hide in that. So the front view answers for them too.
            scores.discredit((vehicle, view), Credit(ahead.frames, f"in the front view, {ahead.reason}"))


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
    _last_case: tuple[Clip, RigVideos] | None = field(default=None, init=False)

    @torch.no_grad()
    def __call__(self, job: ScoringJob, folder: Path) -> None:
        clip, recorded = self._case(job.row)
        scores = CaseScores()
        frames = self.methods[job.method].frames(clip, recorded, scores.warnings.append)
        textures = [[VideoTexture(video) for video in rig] for rig in frames]
        if job.method not in (RECORDED, EXACT, FROZEN):
            judge_continuity(scores, clip, textures, recorded)
        if job.method not in (RECORDED, EXACT):
            scores.add("psnr", [psnr(frames, recorded)], enumerate(psnr_by_frame(frames, recorded), start=1))
        if job.method == FROZEN:
            scores.observations["blurred_psnr"] = [best_blur_psnr(recorded)]
        if clip.calibration:
            self.score_geometry(scores, clip, frames, exact=job.method == EXACT)
        scores.write(folder)
        if job.method != EXACT:
            for metric, features in self.features(frames, textures, clip.meta.front).items():
                np.save(folder / f"{metric}.npy", features)

    def perceive(self, clip: Clip, frames: RigVideos, exact: bool = False) -> dict[CameraIndex, Percept]:
        """Only the views that some score needs."""
        vehicles, views = frames.shape[:2]
        if vehicles > 1 or self._scores_actors(clip):
            cameras = [(vehicle, view) for vehicle in range(vehicles) for view in range(views)]
        else:
            cameras = [] if self.perceiver.settings.camera_height else [(0, clip.meta.front)]
        return {
            camera: self.perceiver(np.ascontiguousarray(frames[camera]), clip, *camera, exact) for camera in cameras
        }

    def score_geometry(self, scores: CaseScores, clip: Clip, frames: RigVideos, exact: bool = False) -> None:
        assert clip.calibration is not None
        percepts = self.perceive(clip, frames, exact)
        settings = self.perceiver.settings
        score_control(scores, frames, clip.calibration, percepts, settings)
        if len(frames) > 1:
            score_scene(scores, clip.calibration, percepts)
        if len(frames) > 1 or self._scores_actors(clip):
            score_instances(scores, frames, clip.calibration, Targets.of(clip, settings), percepts, settings.tracker)

    def _case(self, row: Row) -> tuple[Clip, RigVideos]:
        """A case's methods come one after another, so its recording is decoded once."""
        if self._last_case is None or self._last_case[0].id != row["id"]:
            clip = read_clip(self.clips, row)
            self._last_case = clip, clip.frames()
        return self._last_case

    def _scores_actors(self, clip: Clip) -> bool:
        # With a camera's height, single vehicles are scored without loading any model.
        return bool(clip.actors) and not self.perceiver.settings.camera_height

    def features(self, frames: RigVideos, textures: list[list[VideoTexture]], front: int) -> dict[str, np.ndarray]:
        """For each Fréchet score: [video, row, feature]."""
        found = {}
        for metric, extract in self._extractors.items():
            videos = torch.tensor(frames[:, :, 1:], device=self.perceiver.device).flatten(0, 1).movedim(-1, 2)
            features = extract(videos).float().cpu().numpy()
            if metric == "fdd":  # DINOv2 sees single pictures, and would like a frozen one best
                motion = np.array(
                    [motion_features(own, view > front) for rig in textures for view, own in enumerate(rig)]
                )
                features = np.hstack([features, PROTOCOL.motion_weight * motion])
            found[metric] = features.reshape(len(videos), -1, features.shape[1])
        return found

    @cached_property
    def _extractors(self) -> dict[str, Extractor]:
        metrics = feature_metrics(self.perceiver.settings) if self.with_features else {}
        return {name: load_extractor(name, settings, self.perceiver.device) for name, settings in metrics.items()}
