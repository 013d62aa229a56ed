"""A.1's filters and its six interaction modes, for many pairs of drives at a time."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from codrive.pipeline.clips.projection import seen_from
from codrive.pipeline.params.simulation import Filters, Mode, Rig
from codrive.pipeline.simulate.lanes import wrap
from codrive.pipeline.simulate.rig import cameras
from codrive.pipeline.simulate.routes import boxes_overlap

PAPER_FRAMES = 81
ALIGNED, TURN, OPPOSED = np.radians([25, 35, 150])
CROSSING = np.radians([50, 130])


def scaled(frames_of_81: int, frames: int) -> int:
    return math.ceil(frames_of_81 * frames / PAPER_FRAMES)


def distances_pass(distance: Float[np.ndarray, "*pair time"], filters: Filters) -> Bool[np.ndarray, "*pair"]:
    closest = distance.min(axis=-1)
    passed = (closest >= filters.min_distance) & (closest <= filters.max_distance)
    for within in filters.frames_within:
        passed &= (distance <= within.metres).sum(axis=-1) >= scaled(within.frames, distance.shape[-1])
    return np.asarray(passed)


def _across(heading_gap: np.ndarray) -> np.ndarray:
    return np.asarray((heading_gap > CROSSING[0]) & (heading_gap < CROSSING[1]))


def in_sight(ahead: np.ndarray, left: np.ndarray, rig: Rig, filters: Filters) -> np.ndarray:
    """Whether a point, given relative to a vehicle, lies in one of its cameras' viewing sectors."""
    bearing = np.arctan2(left, ahead)
    in_sector = np.zeros(bearing.shape, bool)
    for camera in cameras(rig).values():
        in_sector |= np.abs(wrap(bearing - math.radians(camera.yaw))) <= math.radians(camera.field_of_view) / 2
    return np.asarray(in_sector & (np.hypot(ahead, left) <= filters.visible_distance))


@dataclass(frozen=True)
class Pairs:
    a: Float[np.ndarray, "pair time xyz_yaw"]
    b: Float[np.ndarray, "pair time xyz_yaw"]

    def where(self, kept: Bool[np.ndarray, " pair"]) -> "Pairs":
        return Pairs(self.a[kept], self.b[kept])

    def might_show(self, mode: Mode) -> Bool[np.ndarray, " pair"]:
        """A cheap test that every pair of the mode passes."""
        if mode in ("crossing", "turning"):
            return _across(self.heading_gap[:, 0]) if mode == "crossing" else self.turn >= TURN
        mean_gap = self.heading_gap.mean(axis=1)
        return np.asarray((self.turn < TURN) & (mean_gap > OPPOSED if mode == "oncoming" else mean_gap < ALIGNED))

    @cached_property
    def distance(self) -> Float[np.ndarray, "pair time"]:
        """Equation 10."""
        return np.asarray(np.hypot(self.a[..., 0] - self.b[..., 0], self.a[..., 1] - self.b[..., 1]))

    @cached_property
    def heading_gap(self) -> Float[np.ndarray, "pair time"]:
        """Equation 11."""
        return np.asarray(np.abs(wrap(self.a[..., 3] - self.b[..., 3])))

    @cached_property
    def gap_when_closest(self) -> Float[np.ndarray, " pair"]:
        return np.asarray(self.heading_gap[np.arange(len(self.a)), self.distance.argmin(axis=1)])

    @cached_property
    def turn(self) -> Float[np.ndarray, " pair"]:
        return np.asarray(np.maximum(np.ptp(self.a[..., 3], axis=1), np.ptp(self.b[..., 3], axis=1)))

    @cached_property
    def offsets(self) -> Float[np.ndarray, "observer ahead_left pair time"]:
        return np.array([seen_from(self.a, self.b), seen_from(self.b, self.a)])

    @cached_property
    def lane_gap(self) -> Float[np.ndarray, "pair time"]:
        """The sideways distance across the mean heading, which is zero along one lane, on a bend too."""
        return np.asarray(np.abs(self.offsets[0, 1] - self.offsets[1, 1]) / 2)

    @cached_property
    def modes(self) -> np.ndarray:
        """Each pair's mode, or an empty string. The first rule that holds decides."""
        mean_gap = self.heading_gap.mean(axis=1)
        aligned = mean_gap < ALIGNED
        joins_lane = (self.lane_gap[:, 0] - self.lane_gap[:, -1] > 1.8) & (self.turn < TURN)
        closes_in = self.distance[:, -1] < 0.6 * self.distance[:, 0]
        in_line = self.lane_gap.mean(axis=1) < 0.7 * self.distance.mean(axis=1)
        one_lane = self.lane_gap.max(axis=1) < 1.5
        # With a pass in the next lane allowed, only the same lane is following.
        far_lanes = self.lane_gap.min(axis=1) > 7.5
        rules: dict[Mode, np.ndarray] = {
            "crossing": _across(self.heading_gap[:, 0]) & _across(self.gap_when_closest),
            "turning": self.turn >= TURN,
            "oncoming": mean_gap > OPPOSED,
            "merging": aligned & ~one_lane & (joins_lane | (closes_in & far_lanes)),
            "following": aligned & (one_lane | (in_line & far_lanes)),
            "parallel": aligned,
        }
        return np.select(list(rules.values()), list(rules), default="")

    def frames_seen(self, rig: Rig, filters: Filters) -> Float[np.ndarray, "observer pair"]:
        return np.asarray(in_sight(self.offsets[:, 0], self.offsets[:, 1], rig, filters).sum(axis=-1))

    def valid(self, rig: Rig, filters: Filters) -> Bool[np.ndarray, " pair"]:
        frames = self.a.shape[1]
        seen = self.frames_seen(rig, filters)
        each_sees = seen.min(axis=0) >= scaled(filters.frames_seen_by_each, frames)
        if not filters.leader_must_see:
            each_sees |= np.isin(self.modes, ["following", "merging"])
        one_sees = seen.max(axis=0) >= scaled(filters.frames_seen_by_one, frames)
        collide = boxes_overlap(self.a, self.b).any(axis=1)
        # A car on a bridge and one below it are close on the map, but cannot see each other.
        level = (np.abs(self.a[..., 2] - self.b[..., 2]) < 2 + 0.12 * self.distance).all(axis=1)
        return np.asarray(distances_pass(self.distance, filters) & one_sees & each_sees & level & ~collide)

    def score(self, mode: Mode, rig: Rig, filters: Filters) -> Float[np.ndarray, " pair"]:
        """How well each pair shows the mode, and how near and visible the cars are. Each term is about 0 to 1."""
        mean_gap = self.heading_gap.mean(axis=1)
        match = {
            "crossing": np.sin(self.gap_when_closest),
            "following": -mean_gap / ALIGNED - self.lane_gap.mean(axis=1) / 10,
            "oncoming": (mean_gap - OPPOSED) / (np.pi - OPPOSED),
            "turning": np.minimum(self.turn / (np.pi / 2), 1),
            "merging": 1 - self.distance[:, -1] / self.distance[:, 0] - self.lane_gap[:, -1] / 10,
            "parallel": -mean_gap / ALIGNED,
        }[mode]
        near = 1 - np.maximum(self.distance.min(axis=1), 10) / filters.max_distance
        return np.asarray(match + near + self.frames_seen(rig, filters).mean(axis=0) / self.a.shape[1])
