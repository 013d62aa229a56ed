"""What is measured of one method on one case."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from codrive.pipeline.evaluate.continuity import Credit

type CameraIndex = tuple[int, int]  # vehicle and view
FILE = "scores.json"


@dataclass
class CaseScores:
    """Each metric is a list of observations, which is empty or missing where the case does not have it."""

    observations: dict[str, list[float]] = field(default_factory=dict)
    timelines: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # frames and values, any number each
    hit_places: dict[str, list[str]] = field(default_factory=dict)  # which view, target and frame each LE is of
    credits: list[list[int]] = field(default_factory=list)  # by vehicle and view, how many leading frames count
    faults: dict[str, str] = field(default_factory=dict)  # by "vehicle view", why the next frame does not
    warnings: list[str] = field(default_factory=list)  # about the videos' files
    counts: Counter[str] = field(default_factory=Counter)  # table 5's gates, and odometry's steps
    paths: list[dict[str, Any]] = field(default_factory=list)
    boxes: list[dict[str, Any]] = field(default_factory=list)

    def add(self, metric: str, observations: Iterable[float], timeline: Iterable[tuple[int, float]]) -> None:
        self.observations.setdefault(metric, []).extend(map(float, observations))
        self.timelines.setdefault(metric, []).extend((time, float(value)) for time, value in timeline)

    def credited(self, camera: CameraIndex, frames: int) -> int:
        """All of a video's `frames` count unless it has been judged."""
        return self.credits[camera[0]][camera[1]] if self.credits else frames

    def discredit(self, camera: CameraIndex, credit: Credit) -> None:
        vehicle, view = camera
        if credit.frames < self.credits[vehicle][view]:
            self.credits[vehicle][view] = credit.frames
            self.faults[f"{vehicle} {view}"] = credit.reason

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(vars(self)))

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = json.loads((folder / FILE).read_text())
        return cls(**stored | {"counts": Counter(stored["counts"])})
