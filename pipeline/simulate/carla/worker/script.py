"""A scenario as the worker needs it. Axes are x forward, y left and z up, for cameras too."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ReplayScript:
    weather: str  # a name in carla.WeatherParameters
    seed: int
    focal_count: int  # the first cars carry the cameras
    kinds: list[str]
    colours: list[tuple[int, int, int]]
    world_from_car: np.ndarray  # [time, car, 4, 4]
    car_from_camera: np.ndarray  # [view, 4, 4]
    fields_of_view: list[float]  # of each view; degrees, across
    height: int
    width: int
    truth_every: int
    pedestrians: int
    near_share: float  # of the pedestrians
    corridor: float  # metres around the focal paths in which no pedestrian starts


class UnusableSeed(Exception):
    """The server is well, but this scenario gives no clip. The message is a short reason."""
