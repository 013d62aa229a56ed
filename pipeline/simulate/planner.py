"""Trajectories for a case: the focal vehicles, then the traffic around them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from codrive.pipeline.params.simulation import Mode, Planning, Rig
from codrive.pipeline.simulate.interactions import Pairs, distances_pass
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.routes import boxes_overlap, sample_routes

CANDIDATES = 48  # routes around one spot; every two of them are a candidate pair
ATTEMPTS = 600
CORRIDOR = 3.0  # metres around the focal paths in which no background vehicle starts


@dataclass(frozen=True)
class Planner:
    graph: LaneGraph
    frames: int
    planning: Planning
    rig: Rig

    @cached_property
    def kerbside(self) -> Int[np.ndarray, " point"]:
        """Points that weigh every street alike, however many lanes it has."""
        return np.flatnonzero(~self.graph.has_neighbour[:, 1] & ~self.graph.in_junction)

    def pair(self, mode: Mode, random: np.random.Generator) -> Float[np.ndarray, "time 2 xyz_yaw"] | None:
        """The best pair of a mode at the first spot that has one, or None if the town seems to hold none."""
        filters = self.planning.filters
        turn_weight = 3.0 if mode in ("crossing", "turning", "merging") else 0.5
        change_share = 0.5 if mode == "merging" and self.planning.lane_changes else 0.0
        for _ in range(ATTEMPTS):
            spot = self.graph.points[random.choice(self.kerbside)]
            starts = self._points_near(spot, random.uniform(15, 25 + self.frames / 3), CANDIDATES, random)
            routes = sample_routes(self.graph, starts, self.frames, self.planning, random, turn_weight, change_share)
            first, second = np.triu_indices(len(routes), 1)
            gap = routes[first, :, :3] - routes[second, :, :3]
            near = distances_pass(np.sqrt(np.einsum("ptc,ptc->pt", gap, gap)), filters)
            pairs = Pairs(routes[first[near]], routes[second[near]])
            pairs = Pairs(pairs.a[pairs.modes == mode], pairs.b[pairs.modes == mode])
            valid = pairs.valid(self.rig, filters)
            if valid.any():
                best = np.argmax(np.where(valid, pairs.score(mode, self.rig, filters), -np.inf))
                return np.stack([pairs.a[best], pairs.b[best]], axis=1)
        return None

    def single(self, random: np.random.Generator) -> Float[np.ndarray, "time 1 xyz_yaw"] | None:
        starts = self._points_near(self.graph.points[random.choice(self.kerbside)], 20, CANDIDATES, random)
        routes = sample_routes(self.graph, starts, self.frames, self.planning, random)
        return routes[0, :, None] if len(routes) else None

    def traffic(
        self, focal: Float[np.ndarray, "time focal xyz_yaw"], random: np.random.Generator
    ) -> Float[np.ndarray, "time background xyz_yaw"]:
        """Up to `background_vehicles` drives near the focal ones, touching neither them nor each other."""
        wanted = self.planning.background_vehicles
        starts = self._points_near(focal[..., :3].mean(axis=(0, 1)), 60, 3 * wanted + 1, random)
        everyone = focal
        for route in sample_routes(self.graph, starts, self.frames, self.planning, random):
            clear = np.linalg.norm(focal[..., :2] - route[0, :2], axis=-1).min() > CORRIDOR
            if clear and not boxes_overlap(everyone, route[:, None]).any():
                everyone = np.concatenate([everyone, route[:, None]], axis=1)
        return everyone[:, focal.shape[1] :][:, :wanted]

    def _points_near(
        self, spot: Float[np.ndarray, "3"], radius: float, count: int, random: np.random.Generator
    ) -> Int[np.ndarray, " count"]:
        return random.choice(np.array(self.graph.tree.query_ball_point(spot[:2], radius, return_sorted=True)), count)
