"""The plain lane graph that planning and scenery are built on, whatever map it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

SPACING = 1.0  # metres between a lane's points, at most
NONE = -1
PAVEMENT = 3.0  # metres wide


@dataclass
class Lane:
    """A centre line in driving order. The other lanes are named by their place in the list of lanes."""

    points: Float[np.ndarray, "point 3"]
    width: float
    in_junction: bool = False
    successors: list[int] = field(default_factory=list)
    left: int = NONE  # neighbours run in the same direction
    right: int = NONE
    keeps_left: bool = False  # whether the kerb is to its left

    def with_kerb_on_right(self) -> Lane:
        """The same strip of road, run backward if traffic keeps left. Its successors stay as they are."""
        if not self.keeps_left:
            return self
        return replace(self, points=self.points[::-1], left=self.right, right=self.left, keeps_left=False)


def arc_length(points: Float[np.ndarray, "*line point 3"]) -> Float[np.ndarray, "*line point"]:
    """Seen from above, like every distance in planning."""
    steps = points[..., 1:, :] - points[..., :-1, :]
    lengths = np.zeros(points.shape[:-1])
    np.hypot(steps[..., 0], steps[..., 1]).cumsum(axis=-1, out=lengths[..., 1:])
    return lengths


def resample(points: Float[np.ndarray, "point 3"], spacing: float) -> Float[np.ndarray, "even 3"]:
    travelled = arc_length(points)
    intervals = max(1, math.ceil(travelled[-1] / spacing))
    stations = np.arange(intervals + 1) * (travelled[-1] / intervals)
    stations[-1] = travelled[-1]
    return np.array([np.interp(stations, travelled, axis) for axis in points.T]).T.copy()


def headings(points: Float[np.ndarray, "*line point 3"]) -> Float[np.ndarray, "*line point"]:
    # As np.gradient, whose own checks cost more than this on a short line.
    direction = np.empty(points.shape)
    direction[..., 1:-1, :] = (points[..., 2:, :] - points[..., :-2, :]) / 2
    direction[..., 0, :] = points[..., 1, :] - points[..., 0, :]
    direction[..., -1, :] = points[..., -1, :] - points[..., -2, :]
    return np.asarray(np.arctan2(direction[..., 1], direction[..., 0]))


def leftward(heading: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape 3"]:
    directions = np.zeros((*np.shape(heading), 3))
    directions[..., 0] = -np.sin(heading)
    directions[..., 1] = np.cos(heading)
    return directions


def wrap(angle: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.asarray(angle - 2 * np.pi * np.round(angle / (2 * np.pi)))


class LaneGraph:
    """Lanes as one table of points, so that hundreds of routes advance in one array operation."""

    def __init__(self, lanes: Sequence[Lane], parking: float = 0.0) -> None:
        self.lanes = lanes
        self.parking = parking  # the width of a strip between the outer lanes and the pavement
        lines = [resample(lane.points, SPACING) for lane in lanes]
        lane_headings = [headings(line) for line in lines]
        # A lane's last point is its successors' first, and is left to them.
        counts = np.array([len(line) - 1 for line in lines])
        starts = np.concatenate([[0], np.cumsum(counts)])
        self.lane_starts: Int[np.ndarray, " lane"] = starts[:-1]
        self.points: Float[np.ndarray, "point 3"] = np.concatenate([line[:-1] for line in lines])
        self.heading: Float[np.ndarray, " point"] = np.concatenate([heading[:-1] for heading in lane_headings])
        self.width: Float[np.ndarray, " point"] = np.repeat([lane.width for lane in lanes], counts)
        self.in_junction: Bool[np.ndarray, " point"] = np.repeat([lane.in_junction for lane in lanes], counts)
        self.turns: Bool[np.ndarray, " point"] = np.repeat(
            [abs(wrap(h[-1] - h[0])) > 0.6 for h in lane_headings], counts
        )
        self.has_neighbour: Bool[np.ndarray, "point left_right"] = np.repeat(
            [(lane.left != NONE, lane.right != NONE) for lane in lanes], counts, axis=0
        )
        keeps_left = np.repeat([lane.keeps_left for lane in lanes], counts)
        self.kerb_side: Int[np.ndarray, " point"] = np.where(keeps_left, 1, -1)  # 1 is left
        self.at_kerb: Bool[np.ndarray, " point"] = ~np.where(keeps_left, *self.has_neighbour.T)
        branches = max(1, *(len(lane.successors) for lane in lanes))
        self.successors: Int[np.ndarray, "point branch"] = np.full((len(self.points), branches), NONE)
        self.successors[:, 0] = np.arange(len(self.points)) + 1
        for lane, end in zip(lanes, starts[1:] - 1, strict=True):
            self.successors[end, 0] = end  # a route stays at a dead end
            self.successors[end, : len(lane.successors)] = starts[lane.successors]
        self.tree = KDTree(self.points[:, :2])
        self.branch_thresholds = cache(self._branch_thresholds)

    def moved(self, shift: Float[np.ndarray, "3"]) -> LaneGraph:
        return LaneGraph([replace(lane, points=lane.points + shift) for lane in self.lanes], self.parking)

    def _branch_thresholds(self, turn_weight: float) -> Float[np.ndarray, "point branch"]:
        """Cumulative chances of each point's successors, with turning lanes weighted."""
        weights = np.cumsum(np.where(self.turns[self.successors], turn_weight, 1.0) * (self.successors != NONE), axis=1)
        return np.asarray(weights / weights[:, -1:])
