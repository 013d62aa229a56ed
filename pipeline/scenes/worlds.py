"""What shows the policies of a closed loop their cameras: a model, or the built-in simulator."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from jaxtyping import UInt8

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes.scene import Scene

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline

Pictures = UInt8[np.ndarray, "vehicle view height width 3"]


class DrivenWorld(Protocol):
    """Both methods take the scene at just the frames concerned."""

    def start(self, first_frame: Scene, seed: int) -> Pictures: ...

    def advance(self, frames: Scene) -> Pictures:
        """The last frame's pictures."""


class GeneratedWorld:
    def __init__(self, pipeline: CoDrivePipeline) -> None:
        self.pipeline = pipeline

    def start(self, first_frame: Scene, seed: int) -> Pictures:
        controls = first_frame.controls(self.pipeline)
        self.rollout = self.pipeline.start(
            first_frame.first_frames, first_frame.cameras, first_frame.prompt, seed=seed, **controls
        )
        return first_frame.first_frames

    def advance(self, frames: Scene) -> Pictures:
        stride = self.rollout.frames_per_step
        for first in range(0, len(frames.calibration.world_from_camera), stride):
            part = frames.during(slice(first, first + stride))
            video = self.rollout.step(part.cameras, part.controls(self.pipeline)["actors"])
        return video[:, :, -1]


class SimulatedWorld:
    def __init__(self, scene: Scene) -> None:
        if scene.place is None:
            raise UserError(
                "the built-in simulator can show only a scene that has a `town`, or a `clip` of a generated town.\n"
                "Give a `model` for any other."
            )
        self.place = scene.place

    def start(self, first_frame: Scene, seed: int) -> Pictures:
        return self.advance(first_frame)

    def advance(self, frames: Scene) -> Pictures:
        last = frames.during(slice(-1, None))
        return self.place.draw(last.everyone, last.calibration, *last.first_frames.shape[2:4])[:, :, 0]


def trained_size(model: Path) -> tuple[int, int]:
    """A model's height and width, read without loading it."""
    index = model / "model_index.json"
    if not index.exists():
        raise UserError(f"{model} is not a model: it has no model_index.json. `dvc repro` makes outputs/model.")
    try:
        config = json.loads(index.read_text(encoding="utf-8"))
        return int(config["height"]), int(config["width"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{index} is damaged, or is not that of a CoDrive model: {error!r}") from error
