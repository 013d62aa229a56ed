"""Trajectories for a case: the focal vehicles, then the traffic around them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from jaxtyping import Float, Int

from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.simulation import Mode, Planning, Rig
from codrive.pipeline.simulate.interactions import Pairs, distances_pass
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.routes import boxes_overlap, sample_routes

CANDIDATES = 48  # routes around one spot; every two of them are a candidate pair
SPOTS = 800  # tried before a mode is given up
TURNING_PACE = 5.0  # m/s, toward which the search slows while it finds nothing
GroupPoses = Float[np.ndarray, "time vehicle xyz_yaw"]


@dataclass(frozen=True)
class Planner:
    graph: LaneGraph
    frames: int
    planning: Planning
    rig: Rig

    @cached_property
    def kerbside(self) -> Int[np.ndarray, " point"]:
        """Points that weigh every street alike, however many lanes it has."""
        return np.flatnonzero(~self.graph.has_neighbour[:, 1])

    @cached_property
    def held_modes(self) -> tuple[Mode, ...]:
        """The wanted modes that this town can hold. One that it cannot is left out, never relabelled."""
        return tuple(mode for mode in self.planning.modes if self.pair(mode, random_stream("probe", mode)) is not None)

    def valid_pairs(self, mode: Mode | None, random: np.random.Generator) -> Iterator[Pairs]:
        """For one spot after another, the pairs that pass the filters and, if a mode is given, show it."""
        turn_weight = 3.0 if mode in ("crossing", "turning", "merging") else 0.5
        change_share = 0.5 if mode == "merging" and self.planning.lane_changes else 0.0
        pace = None
        if self.planning.speed_changes:
            # Slow pairs pass the filters more easily, and would crowd out the others unless the pace came first.
            pace = random.triangular(0, self.planning.max_speed, self.planning.max_speed)
        while True:
            spot = self.graph.points[random.choice(self.kerbside)]
            starts = self._points_near(spot, random.uniform(15, 25 + self.frames / 3), CANDIDATES, random)
            routes = sample_routes(
                self.graph, starts, self.frames, self.planning, random, turn_weight, change_share, pace
            )
            first, second = np.triu_indices(len(routes), 1)
            places = routes[..., 0] + 1j * routes[..., 1]
            near = distances_pass(np.abs(places[first] - places[second]), self.planning.filters)
            pairs = Pairs(routes[first[near]], routes[second[near]])
            if mode:
                pairs = pairs.where(pairs.might_show(mode))
                pairs = pairs.where(pairs.modes == mode)
            yield pairs.where(pairs.valid(self.rig, self.planning.filters))
            if pace is not None and pace > TURNING_PACE:
                pace *= 0.97

    def pair(self, mode: Mode, random: np.random.Generator) -> GroupPoses | None:
        """The best pair of a mode at the first spot that has one."""
        for pairs in islice(self.valid_pairs(mode, random), SPOTS):
            if len(pairs.a):
                best = np.argmax(pairs.score(mode, self.rig, self.planning.filters))
                return np.stack([pairs.a[best], pairs.b[best]], axis=1)
        return None

    def single(self, random: np.random.Generator) -> GroupPoses | None:
        routes = self._routes_near(self.graph.points[random.choice(self.kerbside)], 20, CANDIDATES, random)
        return routes[0, :, None] if len(routes) else None

    def group(self, mode: Mode | None, vehicles: int, random: np.random.Generator) -> GroupPoses | None:
        """The first two show the mode. Each further one passes the filters with some vehicle before it."""
        poses = self.pair(mode, random) if mode else self.single(random)
        while poses is not None and poses.shape[1] < vehicles:
            routes = self._routes_near(poses[..., :3].mean(axis=(0, 1)), 30 + self.frames / 2, 8 * CANDIDATES, random)
            with_each = [Pairs(np.broadcast_to(member, routes.shape), routes) for member in poses.swapaxes(0, 1)]
            joins = np.any([pairs.valid(self.rig, self.planning.filters) for pairs in with_each], axis=0)
            for pairs in with_each:
                joins &= pairs.distance.min(axis=1) >= self.planning.filters.min_distance
                joins &= ~boxes_overlap(pairs.a, pairs.b).any(axis=1)
            poses = np.concatenate([poses, routes[joins.argmax(), :, None]], axis=1) if joins.any() else None
        return poses

    def traffic(self, focal: GroupPoses, random: np.random.Generator) -> GroupPoses:
        """Drives that start outside the corridor around the focal paths, and touch neither those nor each other."""
        background = self.planning.background
        near = round(background.vehicles * background.near_share)
        everyone = focal
        for wanted, radius in ((near, 50), (background.vehicles - near, 150)):
            full = everyone.shape[1] + wanted
            for route in self._routes_near(focal[..., :3].mean(axis=(0, 1)), radius, 3 * wanted + 1, random):
                if everyone.shape[1] == full:
                    break
                clear = np.linalg.norm(focal[..., :2] - route[0, :2], axis=-1).min() > background.corridor
                if clear and not boxes_overlap(everyone, route[:, None]).any():
                    everyone = np.concatenate([everyone, route[:, None]], axis=1)
        return everyone[:, focal.shape[1] :]

    def _routes_near(self, spot: np.ndarray, radius: float, count: int, random: np.random.Generator) -> np.ndarray:
        return sample_routes(
            self.graph, self._points_near(spot, radius, count, random), self.frames, self.planning, random
        )

    def _points_near(
        self, spot: Float[np.ndarray, "3"], radius: float, count: int, random: np.random.Generator
    ) -> Int[np.ndarray, " count"]:
        radius = max(radius, float(self.graph.tree.query(spot[:2])[0]) + 1)
        return random.choice(np.array(self.graph.tree.query_ball_point(spot[:2], radius, return_sorted=True)), count)
