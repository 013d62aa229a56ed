"""A street of the built-in simulator, in which a scene or a clip is set."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.format import Calibration, Meta
from codrive.pipeline.clips.projection import level_transform
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.simulation import Background, Style, is_map_file
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.lanes import NONE, LaneGraph, wrap
from codrive.pipeline.simulate.scenario import SIZES, RoadUser, Scenario

GENERATED_TOWN = re.compile(r"\w+-seed\d+-town\d+")  # as the sets of `simulate` name theirs
STRAIGHT_RUN = 150  # metres that a street should lead on without a turn
ROOM_BEHIND = 10  # metres of the street that lie behind the origin
NO_BACKGROUND = Background(vehicles=0, pedestrians=0, near_share=0, corridor=0, min_visible=0)
NOWHERE = -1e5  # the height of an actor that is not present


@dataclass(frozen=True)
class Place:
    town: str
    style: Style
    weather: str
    varied: bool = False
    origin: tuple[float, ...] = (0, 0, 0, 0)  # the x, y, z and yaw in the town of the scene's own origin

    @classmethod
    def on_street(cls, town: str, style: Style, weather: str, varied: bool, street: int) -> Place:
        """With the origin in a lane beside the kerb, and x along it. Streets that lead on straight come first."""
        graph = _simulator(town, style, varied).graph
        firsts = [int(first) for first in graph.lane_starts if graph.at_kerb[first] and not graph.in_junction[first]]
        routes = [_straight_on(graph, first, STRAIGHT_RUN) for first in firsts or [0]]
        random_stream("streets", Path(town).stem).shuffle(routes)
        routes.sort(key=lambda route: len(route) < STRAIGHT_RUN or np.ptp(np.unwrap(graph.heading[route])) > 0.5)
        route = routes[street % len(routes)]
        point = route[min(ROOM_BEHIND, len(route) - 1)]
        return cls(town, style, weather, varied, (*graph.points[point].tolist(), float(graph.heading[point])))

    @classmethod
    def of_clip(cls, meta: Meta) -> Place | None:
        """None unless the clip is set in a town that can be built again."""
        details: dict[str, Any] = meta.details
        if "place" in details and (not is_map_file(town := details["place"]["town"]) or Path(town).is_file()):
            return cls(**details["place"] | {"origin": tuple(details["place"]["origin"])})
        if GENERATED_TOWN.fullmatch(details.get("map", "")):
            return cls(details["map"], details["style"], details["weather"], details.get("varied", False))
        return None

    def lane_from(self, pose: Float[np.ndarray, " xyz_yaw"], metres: int) -> Float[np.ndarray, "point 3"]:
        """The centre line of the lane at a pose, straight on through junctions, in the scene's coordinates."""
        graph = self._simulator.graph
        town_from_scene = self._town_from_scene
        distance, near = graph.tree.query((town_from_scene @ np.append(pose[:3], 1))[:2], k=min(12, len(graph.points)))
        first = near[np.argmin(distance + 5 * np.abs(wrap(graph.heading[near] - pose[3] - self.origin[3])))]
        points = graph.points[_straight_on(graph, first, metres)]
        return np.asarray((points - town_from_scene[:3, 3]) @ town_from_scene[:3, :3])

    def draw(
        self, everyone: Actors, calibration: Calibration, height: int, width: int
    ) -> UInt8[np.ndarray, "vehicle view time height width 3"]:
        """The vehicles that carry the cameras come first among `everyone`."""
        return self._simulator.draw(self._scenario(everyone, calibration, height, width))

    def depth(
        self, everyone: Actors, calibration: Calibration, height: int, width: int
    ) -> Float[np.ndarray, "vehicle view time height width"]:
        return self._simulator.truth(self._scenario(everyone, calibration, height, width)).depth

    @property
    def _simulator(self) -> BuiltinSimulator:
        return _simulator(self.town, self.style, self.varied)

    @property
    def _town_from_scene(self) -> Float[np.ndarray, "4 4"]:
        return level_transform(np.array(self.origin, float))

    def _scenario(self, everyone: Actors, calibration: Calibration, height: int, width: int) -> Scenario:
        world_from_user = self._town_from_scene @ level_transform(everyone.poses)
        world_from_user[~everyone.present, 2, 3] = NOWHERE
        return Scenario(
            weather=self.weather,
            users=tuple(map(_drawn_as, everyone.kinds, everyone.colours, everyone.sizes, strict=True)),
            world_from_user=world_from_user,
            world_from_camera=self._town_from_scene @ calibration.world_from_camera,
            intrinsics=calibration.intrinsics,
            height=height,
            width=width,
            background=NO_BACKGROUND,
            seed=0,
        )


@lru_cache(maxsize=4)
def _simulator(town: str, style: Style, varied: bool) -> BuiltinSimulator:
    simulator = BuiltinSimulator()
    simulator.load(town, style, varied)
    return simulator


def _drawn_as(label: str, colour: np.ndarray, size: np.ndarray) -> RoadUser:
    """The simulator's shape of that kind which is nearest in size."""
    kinds = [kind for kind in SIZES if RoadUser(kind, "").label == label]
    return RoadUser(min(kinds, key=lambda kind: np.abs(size - SIZES[kind]).sum()), paint_of(colour))


def paint_of(colour: Float[np.ndarray, " rgb"]) -> str:
    return "" if np.isnan(colour).any() else "#" + np.round(255 * colour).astype(np.uint8).tobytes().hex()


def _straight_on(graph: LaneGraph, first: int, metres: int) -> list[int]:
    """Points about a metre apart, which avoid turning lanes and stop at a dead end."""
    route = [first]
    while len(route) < metres:
        onward = [int(point) for point in graph.successors[route[-1]] if point not in (NONE, route[-1])]
        if not onward:
            break
        route.append(min(onward, key=lambda point: graph.turns[point]))
    return route
