"""The road users that a case's cameras should see, and their Hit and LE in each view."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from codrive.models.sizes import CAR_SIZE
from codrive.pipeline.clips.actors import Actors, box_corners
from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.evaluate import instances
from codrive.pipeline.evaluate.case_scores import CameraIndex, CaseScores
from codrive.pipeline.evaluate.instances import Detections, Expected
from codrive.pipeline.evaluate.perceiver import Percept, camera_vehicles
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.psnr import RigVideos
from codrive.pipeline.evaluate.tracking import track_road_users, with_depths
from codrive.pipeline.params.evaluation import Evaluate


@dataclass(frozen=True)
class Targets:
    """The camera vehicles, and then the actors."""

    corners: Float[np.ndarray, "time target 8 3"]
    present: Bool[np.ndarray, "time target"]
    are_vehicles: Bool[np.ndarray, " target"]

    @classmethod
    def of(cls, clip: Clip, settings: Evaluate, sideways: float = 0.0) -> Self:
        """`sideways` moves each target that many metres to its right, for the sensitivity analysis."""
        groups = [_camera_vehicles(clip, settings), *([clip.actors] if clip.actors else [])]
        poses = np.concatenate([group.poses for group in groups], axis=1)
        poses[..., 0] += sideways * np.sin(poses[..., 3])
        poses[..., 1] -= sideways * np.cos(poses[..., 3])
        return cls(
            box_corners(poses, np.concatenate([group.sizes for group in groups])),
            np.concatenate([group.present for group in groups], axis=1),
            np.concatenate([group.are_vehicles for group in groups]),
        )


def _camera_vehicles(clip: Clip, settings: Evaluate) -> Actors:
    assert clip.calibration is not None
    cameras = clip.calibration.world_from_camera
    if settings.vehicle_box == "cameras":
        # The paper centres a usual car on the cameras, so it floats above the real one.
        return CameraVehicles.under(cameras, clip.meta.front, CAR_SIZE[2] / 2).as_actors(cameras)
    return camera_vehicles(clip, settings.camera_height).as_actors(cameras)


def score_instances(
    scores: CaseScores,
    frames: RigVideos,
    calibration: Calibration,
    targets: Targets,
    percepts: Mapping[CameraIndex, Percept],
    tracker: str,
) -> None:
    """The other camera vehicles give `hit` and `le`, and the actors `actor_hit` and `actor_le`."""
    vehicles = len(frames)
    for camera, percept in percepts.items():
        poses = calibration.world_from_camera[:, *camera]
        intrinsics = calibration.intrinsics[camera]
        views = instances.expected(targets.corners, targets.present, poses, intrinsics, *frames.shape[3:5])
        others = {index: target for index, target in enumerate(views) if index != camera[0]}
        scores.counts.update(gate for index, target in others.items() if index < vehicles for gate in target.gates)
        in_view = {index: target for index, target in others.items() if target.window}
        if not in_view:
            continue
        credited = scores.credited(camera, frames.shape[2])
        boxes = [found if time < credited else found[:0] for time, found in enumerate(percept.boxes)]
        found = with_depths(track_road_users(tracker, frames[camera], boxes), percept.depth)
        of_class = {kind: [frame.only(frame.are_vehicles == kind) for frame in found] for kind in (True, False)}
        for index, target in in_view.items():
            hit_metric, error_metric = ("hit", "le") if index < vehicles else ("actor_hit", "actor_le")
            candidates = of_class[bool(targets.are_vehicles[index])]
            hit, by_frame = instances.soft_hit(target, candidates)
            scores.add(hit_metric, [hit], by_frame.items())
            errors = instances.localisation_errors(target, candidates, poses, intrinsics)
            scores.add(error_metric, errors.values(), errors.items())
            places = scores.hit_places.setdefault(error_metric, [])
            places += [f"{camera[0]} {camera[1]} {index} {time}" for time in errors]
        scores.boxes += _drawn(camera, in_view, found, vehicles)


def _drawn(
    camera: CameraIndex, in_view: Mapping[int, Expected], found: list[Detections], vehicles: int
) -> list[dict[str, object]]:
    marks: list[dict[str, object]] = []
    for time in sorted({time for target in in_view.values() for time in target.window}):
        shown = {
            index: target.boxes[time].round(1).tolist() for index, target in in_view.items() if time in target.window
        }
        marks.append(
            {
                "vehicle": camera[0],
                "view": camera[1],
                "time": time,
                "vehicles": [box for index, box in shown.items() if index < vehicles],
                "actors": [box for index, box in shown.items() if index >= vehicles],
                "detected": found[time].boxes[found[time].scores >= PROTOCOL.confident].round(1).tolist(),
            }
        )
    return marks
