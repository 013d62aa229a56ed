"""What the paper's traffic lacks: trucks, cars that cut in, cyclists, pedestrians and parked cars."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from jaxtyping import Float

from codrive.models.paints import COOL, NEUTRAL, WARM
from codrive.pipeline.clips.projection import seen_from
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.params.simulation import RoadUserMix
from codrive.pipeline.simulate.lanes import PAVEMENT, LaneGraph, arc_length, headings, leftward, wrap
from codrive.pipeline.simulate.routes import boxes_overlap, lane_ahead
from codrive.pipeline.simulate.scenario import CAR_KINDS, CYCLIST, PEDESTRIAN, TRUCK, RoadUser

Track = Float[np.ndarray, "time xyz_yaw"]
TRIES = 4  # for each road user that is wanted
PARKED_WITHIN = 45.0  # metres of a focal path
MOST_PARKED = 14
LONGEST = 9.0  # metres across the largest footprint
SPEEDS = {PEDESTRIAN: (0.8, 2.0), CYCLIST: (2.5, 6.5)}  # m/s


@dataclass
class StreetScene:
    """Everyone in one case. The first `vehicles` carry the cameras, and nobody touches anybody else."""

    graph: LaneGraph
    users: list[RoadUser]
    poses: Float[np.ndarray, "time user xyz_yaw"]
    vehicles: int
    random: np.random.Generator
    seconds: Float[np.ndarray, " time"] = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = np.arange(len(self.poses)) / RATE

    def add(self, mix: RoadUserMix) -> None:
        """The planned traffic gets colours and trucks, and gives way to the car that cuts in."""
        traffic = self.poses[:, self.vehicles :].swapaxes(0, 1)
        self.users = self.users[: self.vehicles]
        self.poses = self.poses[:, : self.vehicles]
        if self.random.random() < mix.cut_ins:
            self._admit(1, ((self._vehicle(mix), self._cut_in()) for _ in range(TRIES)))
        self._admit(len(traffic), ((self._vehicle(mix), track) for track in traffic))
        for kind, most in ((CYCLIST, mix.cyclists), (PEDESTRIAN, mix.pedestrians)):
            count = int(self.random.integers(most, endpoint=True))
            self._admit(count, islice(self._people(kind, mix.crossing), TRIES * count))

    def park_cars(self) -> None:
        graph = self.graph
        viewpoints = self.poses[-1, : self.vehicles, :2]
        near = np.unique(np.concatenate(graph.tree.query_ball_point(viewpoints, PARKED_WITHIN))).astype(int)
        near = near[graph.at_kerb[near] & ~graph.in_junction[near]]
        outward = graph.kerb_side[near] * (graph.width[near] / 2 + graph.parking / 2 + 0.2)
        spaces = np.column_stack(
            [graph.points[near] + outward[:, None] * leftward(graph.heading[near]), graph.heading[near]]
        )
        # The spaces that a camera sees from nearby are filled first.
        ahead, left = seen_from(self.poses[0, : self.vehicles, None], spaces)
        remoteness = np.hypot(ahead - 18, 2 * left).min(axis=0) * self.random.uniform(0.5, 1.5, len(spaces))
        count = int(self.random.integers(3, MOST_PARKED, endpoint=True))
        chosen = spaces[np.argsort(remoteness)[: 12 * count : 3]]
        cars = (RoadUser(self._choice(CAR_KINDS), self._paint(0.3)) for _ in chosen)
        self._admit(count, zip(cars, np.repeat(chosen[:, None], len(self.poses), axis=1), strict=True))

    def _admit(self, count: int, candidates: Iterable[tuple[RoadUser, Track | None]]) -> None:
        """Add the first `count` candidates that have room."""
        full = len(self.users) + count
        for user, track in candidates:
            if len(self.users) == full:
                return
            if track is not None and self._has_room(user, track):
                self.users.append(user)
                self.poses = np.concatenate([self.poses, track[:, None]], axis=1)

    def _has_room(self, user: RoadUser, track: Track) -> bool:
        near = np.flatnonzero(np.abs(self.poses[..., :2] - track[:, None, :2]).max(axis=-1).min(axis=0) < LONGEST)
        footprints = np.array([self.users[index].footprint for index in near])
        return not (len(near) and boxes_overlap(self.poses[:, near], track[:, None], footprints, user.footprint).any())

    def _choice(self, names: Iterable[str]) -> str:
        names = list(names)
        return names[int(self.random.integers(len(names)))]

    def _paint(self, coloured: float) -> str:
        return self._choice(WARM | COOL if self.random.random() < coloured else NEUTRAL)

    def _vehicle(self, mix: RoadUserMix) -> RoadUser:
        kind = TRUCK if self.random.random() < mix.trucks else self._choice(CAR_KINDS)
        return RoadUser(kind, self._paint(mix.coloured))

    def _some_focal_track(self) -> Track:
        return self.poses[:, self.random.integers(self.vehicles)]

    def _cut_in(self) -> Track | None:
        """From a neighbouring lane into a focal vehicle's own, just ahead of it."""
        uniform = self.random.uniform
        focal = self._some_focal_track()
        lead = uniform(3, 12) + uniform(0.5, 4) * self.seconds
        along = arc_length(focal[:, :3]) + lead
        progress = np.clip((self.seconds - uniform(-0.3, 0.4) * self.seconds[-1]) / uniform(1.3, 2.6), 0, 1)
        if along[-1] - along[0] < 3.5 * self.seconds[-1]:  # too slow to change lane
            return None
        sideways = self.random.choice([-1, 1]) * 3.5 * (1 + np.cos(np.pi * progress)) / 2
        track = _beside(lane_ahead(self.graph, focal, lead[-1] + 5, self.random), along, sideways)
        return track if self._within(track, margin=-0.5) else None

    def _people(self, kind: str, crossing: float) -> Iterator[tuple[RoadUser, Track | None]]:
        while True:
            speed = self.random.uniform(*SPEEDS[kind])
            crosses = self.random.random() < crossing
            track = self._crossing(speed) if crosses else self._along_the_kerb(kind, speed)
            usable = track is not None and self._within(track, margin=self.graph.parking + PAVEMENT)
            yield RoadUser(kind, self._paint(0.7)), track if usable else None

    def _spot_ahead(self, nearest: float, farthest: float) -> Float[np.ndarray, " xyz_yaw"]:
        """Ahead of where a focal vehicle comes to, with its heading."""
        last = self._some_focal_track()[-1]
        forward = np.array([np.cos(last[3]), np.sin(last[3]), 0, 0])
        return np.asarray(last + self.random.uniform(nearest, farthest) * forward)

    def _crossing(self, speed: float) -> Track:
        spot = self._spot_ahead(4, 16)
        heading = spot[3] + self.random.choice([-1, 1]) * np.pi / 2 + self.random.normal(0, 0.2)
        walked = speed * (self.seconds - self.seconds[-1] / 2) + self.random.uniform(-4.5, 2)
        return _straight(spot[:3], heading, walked)

    def _along_the_kerb(self, kind: str, speed: float) -> Track | None:
        graph = self.graph
        near = np.array(graph.tree.query_ball_point(self._spot_ahead(0, 16)[:2], 14, return_sorted=True), int)
        near = near[graph.at_kerb[near] & ~graph.in_junction[near]]
        if not len(near):
            return None
        point = self.random.choice(near)
        start = np.append(graph.points[point], graph.heading[point])
        edge = graph.width[point] / 2
        if kind == CYCLIST:
            line = lane_ahead(graph, start[None], speed * self.seconds[-1] + 5, self.random)
            sideways = graph.kerb_side[point] * (edge - self.random.uniform(0, 0.8))
            return _beside(line, speed * self.seconds, np.full(len(self.seconds), sideways))
        outward = graph.kerb_side[point] * (edge + graph.parking + self.random.uniform(0.8, PAVEMENT))
        heading = start[3] + self.random.choice([0, np.pi])
        if self.random.random() < 0.2:  # one who waits
            heading = self.random.uniform(-np.pi, np.pi)
            speed = 0
        return _straight(start[:3] + outward * leftward(start[3]), heading, speed * self.seconds)

    def _within(self, track: Track, margin: float) -> bool:
        """Whether a track stays within `margin` of some lane's edge, and at that lane's height."""
        distance, nearest = self.graph.tree.query(track[:, :2])
        on_the_level = np.abs(self.graph.points[nearest, 2] - track[:, 2]) < 0.3
        return bool(((distance < self.graph.width[nearest] / 2 + margin + 0.5) & on_the_level).all())


def _straight(origin: Float[np.ndarray, "3"], heading: float, walked: Float[np.ndarray, " time"]) -> Track:
    forward = np.array([np.cos(heading), np.sin(heading), 0, 0])
    return np.asarray(np.append(origin, wrap(np.array(heading))) + walked[:, None] * forward)


def _beside(
    line: Float[np.ndarray, "point 3"], along: Float[np.ndarray, " time"], sideways: Float[np.ndarray, " time"]
) -> Track:
    """A track that is `along` a line and `sideways` to its left, and heads where it moves."""
    stations = arc_length(line)
    centre = np.column_stack([np.interp(along, stations, axis) for axis in line.T])
    heading = np.interp(along, stations, np.unwrap(headings(line)))
    places = centre + sideways[:, None] * leftward(heading)
    return np.column_stack([places, heading + np.arctan2(np.gradient(sideways), np.gradient(along))])
