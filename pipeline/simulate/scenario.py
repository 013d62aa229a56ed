"""What is to be filmed, and the interface of whatever films it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float, UInt8

from codrive.models.paints import PAINTS, Colour
from codrive.pipeline.clips.actors import ActorKind
from codrive.pipeline.clips.format import Truth
from codrive.pipeline.clips.projection import pose_of
from codrive.pipeline.params.simulation import Background, Style
from codrive.pipeline.simulate.lanes import LaneGraph

WEATHERS = {
    "ClearNoon": "clear noon",
    "CloudyNoon": "cloudy noon",
    "WetNoon": "wet noon",
    "WetCloudyNoon": "wet cloudy noon",
    "SoftRainNoon": "light rain at noon",
    "MidRainyNoon": "steady rain at noon",
    "HardRainNoon": "heavy rain at noon",
    "ClearSunset": "clear sunset",
    "CloudySunset": "cloudy sunset",
    "WetSunset": "wet sunset",
    "SoftRainSunset": "light rain at sunset",
}
CAR_KINDS = ("sedan", "hatchback", "van", "pickup")
TRUCK = "truck"
CYCLIST = "cyclist"
PEDESTRIAN = "pedestrian"
# Length, width and height in metres.
SIZES = {
    "sedan": (4.6, 1.85, 1.45),
    "hatchback": (4.1, 1.8, 1.52),
    "van": (4.9, 1.95, 1.95),
    "pickup": (5.1, 1.95, 1.78),
    TRUCK: (7.5, 2.4, 3.2),
    CYCLIST: (1.8, 0.65, 1.75),
    PEDESTRIAN: (0.7, 0.65, 1.75),
}
LABELS: dict[str, ActorKind] = {"van": "van", TRUCK: "truck", CYCLIST: "cyclist", PEDESTRIAN: "pedestrian"}
CAR_FOOTPRINT = (5.6, 2.3)  # the largest car and a margin


@dataclass(frozen=True)
class RoadUser:
    kind: str  # of SIZES
    paint: str  # of PAINTS, or as #rrggbb; empty if unknown

    @property
    def label(self) -> ActorKind:
        return LABELS.get(self.kind, "car")

    @property
    def colour(self) -> Colour | None:
        if self.paint.startswith("#"):
            red, green, blue = bytes.fromhex(self.paint[1:])
            return red, green, blue
        return PAINTS.get(self.paint)

    @property
    def footprint(self) -> tuple[float, float]:
        """The length and width that planning keeps clear."""
        length, width, _ = SIZES[self.kind]
        return CAR_FOOTPRINT if self.kind in CAR_KINDS else (length + 0.5, width + 0.3)


@dataclass(frozen=True)
class Scenario:
    """The focal vehicles, which carry the cameras, come first among the road users."""

    weather: str
    users: tuple[RoadUser, ...]
    world_from_user: Float[np.ndarray, "time user 4 4"]
    world_from_camera: Float[np.ndarray, "time vehicle view 4 4"]
    intrinsics: Float[np.ndarray, "*vehicle view 3 3"]  # only the built-in simulator takes a rig for each vehicle
    height: int
    width: int
    background: Background
    seed: int


@dataclass(frozen=True)
class FilmedScenario:
    """What happened. A simulator may drive the background traffic in its own way, and add pedestrians."""

    frames: UInt8[np.ndarray, "vehicle view time height width 3"]
    world_from_camera: Float[np.ndarray, "time vehicle view 4 4"]
    users: tuple[RoadUser, ...]
    sizes: Float[np.ndarray, "user length_width_height"]
    world_from_user: Float[np.ndarray, "time user 4 4"]  # from the middle of its box's floor
    truth: Truth | None

    @property
    def poses(self) -> Float[np.ndarray, "time user xyz_yaw"]:
        return pose_of(self.world_from_user)


class SeedRejected(Exception):
    """This seed gives no usable clip, and the case takes the next. The message is a short reason."""


class Simulator(Protocol):
    focal_kinds: tuple[str, ...]  # of the cars that can carry the rig
    replays_everyone: bool  # or else it drives the traffic itself, and has no varied towns

    def load(self, town: str, style: Style, varied: bool = False) -> LaneGraph:
        """Make this the town that is filmed, and return its lanes."""

    def film(self, scenario: Scenario, truth_every: int) -> FilmedScenario:
        """With exact depth at every `truth_every`-th frame, or none if that is 0."""

    def close(self) -> None: ...
