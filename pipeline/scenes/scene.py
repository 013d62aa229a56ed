"""A scene, as the pipeline takes it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, UInt8

from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.format import Calibration
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes.place import Place
from codrive.pipeline.simulate.routes import boxes_overlap

if TYPE_CHECKING:
    from codrive.models.cameras import Cameras
    from codrive.models.pipeline import CoDrivePipeline


@dataclass(frozen=True)
class Scene:
    first_frames: UInt8[np.ndarray, "vehicle view height width 3"]
    calibration: Calibration
    prompt: str
    names: tuple[str, ...]  # of the vehicles
    views: tuple[str, ...]
    vehicles: CameraVehicles
    actors: Actors | None = None
    scripted_actors: int = 0  # the first ones are the scene file's own, and the others a clip's
    collisions: bool = False  # whether they are allowed
    place: Place | None = None  # if the built-in simulator can draw the scene

    @property
    def cameras(self) -> Cameras:
        from codrive.models.cameras import Cameras

        height, width = self.first_frames.shape[2:4]
        return Cameras.from_pixels(self.calibration.world_from_camera, self.calibration.intrinsics, height, width)

    @property
    def everyone(self) -> Actors:
        """The vehicles as boxes, then the actors."""
        return self.vehicles.as_actors(self.calibration.world_from_camera).beside(self.actors)

    def during(self, frames: slice | np.ndarray) -> Scene:
        """The poses of some frames. The first frames' pictures stay."""
        calibration = replace(self.calibration, world_from_camera=self.calibration.world_from_camera[frames])
        return replace(self, calibration=calibration, actors=self.actors.during(frames) if self.actors else None)

    def name_of(self, box: int) -> str:
        """For a place in `everyone`: a vehicle's letter, or an actor's kind and its number from 1."""
        if box < len(self.names):
            return self.names[box]
        assert self.actors is not None
        actor = box - len(self.names)
        return f"{self.actors.kinds[actor]} {actor + 1}"

    def controls(self, pipeline: CoDrivePipeline) -> dict[str, Any]:
        """The keyword arguments that give a pipeline the scene's actors, mounts and colours."""
        import torch

        from codrive.pipeline.model_io.latents import actor_boxes

        if self.scripted_actors and not pipeline.draws_actors:
            raise UserError("this model was trained without actors. Leave `actors` out of the scene, or train another.")
        return {
            "actors": actor_boxes(self.actors) if self.actors and pipeline.draws_actors else None,
            "vehicle_from_camera": torch.from_numpy(self.vehicles.vehicle_from_camera),
            "vehicle_colours": torch.from_numpy(self.vehicles.colours),
        }


def touching(boxes: Actors, box: int) -> Bool[np.ndarray, "time box"]:
    """When each of the others overlaps one box."""
    overlap = boxes_overlap(boxes.poses[:, box, None], boxes.poses, boxes.sizes[box], boxes.sizes)
    overlap[:, box] = False
    return np.asarray(overlap & boxes.present & boxes.present[:, box, None])
