"""What is to be filmed, and the interface of whatever films it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.clips.format import Truth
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
PEDESTRIAN = "pedestrian"
WARM = {"red": (205, 28, 24), "orange": (240, 115, 15), "yellow": (240, 200, 20), "pink": (225, 60, 110)}
COOL = {"blue": (25, 70, 215), "teal": (10, 160, 165), "green": (25, 160, 70), "violet": (105, 60, 205)}
NEUTRAL = {"white": (228, 228, 225), "silver": (165, 168, 172), "grey": (95, 97, 102), "black": (30, 30, 33)}
PAINTS = WARM | COOL | NEUTRAL


@dataclass(frozen=True)
class Car:
    kind: str
    paint: str


@dataclass(frozen=True)
class Scenario:
    """The focal vehicles, which carry the cameras, come first among the cars."""

    weather: str
    cars: tuple[Car, ...]
    world_from_car: Float[np.ndarray, "time car 4 4"]
    world_from_camera: Float[np.ndarray, "time vehicle view 4 4"]
    intrinsics: Float[np.ndarray, "3 3"]
    height: int
    width: int
    background: Background
    seed: int


@dataclass(frozen=True)
class FilmedScenario:
    """What happened. A simulator may drive the background traffic in its own way, and add pedestrians."""

    frames: UInt8[np.ndarray, "vehicle view time height width 3"]
    world_from_camera: Float[np.ndarray, "time vehicle view 4 4"]
    actors: tuple[Car, ...]
    world_from_actor: Float[np.ndarray, "time actor 4 4"]
    truth: Truth | None

    @property
    def poses(self) -> Float[np.ndarray, "time actor xyz_yaw"]:
        yaw = np.arctan2(self.world_from_actor[..., 1, :1], self.world_from_actor[..., 0, :1])
        return np.concatenate([self.world_from_actor[..., :3, 3], yaw], axis=-1)


class SeedRejected(Exception):
    """This seed gives no usable clip, and the case takes the next. The message is a short reason."""


class Simulator(Protocol):
    focal_kinds: tuple[str, ...]  # of the cars that can carry the rig

    def load(self, town: str, style: Style) -> LaneGraph:
        """Make this the town that is filmed, and return its lanes."""

    def film(self, scenario: Scenario, truth_every: int) -> FilmedScenario:
        """With exact depth at every `truth_every`-th frame, or none if that is 0."""

    def close(self) -> None: ...
