"""Drives along the lane graph, many at a time."""

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from codrive.pipeline.clips.projection import seen_from
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.params.simulation import Planning
from codrive.pipeline.simulate.lanes import SPACING, LaneGraph, arc_length, headings, leftward, wrap
from codrive.pipeline.simulate.scenario import CAR_FOOTPRINT

LEAD = 3  # points walked before the first frame and after the last, which smoothing needs
LANE_CHANGE_LENGTH = 18.0
PACE_SPREAD = 2.5  # m/s
# In m/s²:
BRAKING = (2.0, 8.0)
PULLING_AWAY = (1.5, 4.0)


def sample_routes(
    graph: LaneGraph,
    starts: Int[np.ndarray, " route"],
    frames: int,
    planning: Planning,
    random: np.random.Generator,
    turn_weight: float = 1.0,
    lane_change_share: float = 0.0,
    pace: float | None = None,
) -> Float[np.ndarray, "kept time xyz_yaw"]:
    """One drive from each start. Those that reach a dead end, or take a bend too fast, are left out.

    With a `pace`, they cruise at about that speed.
    """
    travelled = _distance_over_time(len(starts), frames, planning, pace, random)
    # Short lanes hold their points closer together than SPACING.
    steps = int(1.15 * planning.max_speed * frames / RATE / SPACING) + 2 * LEAD + 2
    visited = _walk(graph, starts, steps, turn_weight, random)
    path = gaussian_filter1d(graph.points[visited], 0.8, axis=1, mode="nearest")
    along = arc_length(path)
    sideways = planning.lateral_jitter * _wave(along, 25, 60, random)
    sideways += _lane_changes(graph, visited, along, lane_change_share, random)
    path = path + sideways[..., None] * leftward(headings(path))

    # Equal steps along a graph are not equal distances, so frames are placed by arc length.
    along = arc_length(path)
    travelled += along[:, LEAD, None]
    poses = np.concatenate([path, np.unwrap(headings(path))[..., None]], axis=-1)
    complete = travelled[:, -1] < along[:, -1] - LEAD * SPACING
    routes = _interpolate(poses[complete], along[complete], travelled[complete])
    if planning.max_cornering is None:
        return routes
    cornering = np.abs(np.diff(routes[..., 3]) * np.diff(travelled[complete])) * RATE**2
    return np.asarray(routes[(cornering <= planning.max_cornering).all(axis=1)])


def lane_ahead(
    graph: LaneGraph, track: Float[np.ndarray, "time xyz_yaw"], metres: float, random: np.random.Generator
) -> Float[np.ndarray, "point 3"]:
    """A track's line, continued for at least `metres` along the lane in which it ends, unless that ends first."""
    distance, near = graph.tree.query(track[-1, :2], k=min(12, len(graph.points)))
    start = near[np.argmin(distance + 5 * np.abs(wrap(graph.heading[near] - track[-1, 3])))]
    onward = _walk(graph, np.array([start]), int(1.2 * metres / SPACING) + 2 * LEAD, 0.3, random)[0, LEAD:]
    line = np.concatenate([track[:, :3], graph.points[onward]])
    return np.asarray(line[np.diff(arc_length(line), prepend=-1) > 1e-3])


def _distance_over_time(
    count: int, frames: int, planning: Planning, pace: float | None, random: np.random.Generator
) -> np.ndarray:
    seconds = np.broadcast_to(np.arange(frames) / RATE, (count, frames))
    slowest = planning.min_speed if pace is None else max(planning.min_speed, pace - PACE_SPREAD)
    fastest = planning.max_speed if pace is None else min(planning.max_speed, pace + PACE_SPREAD)
    speed = random.uniform(slowest, max(slowest, fastest), (count, 1))
    speed = speed * (1 + planning.speed_jitter * _wave(seconds, 4, 10, random))
    if planning.speed_changes:
        speed = _with_speed_changes(speed, seconds, planning.speed_changes, random)
    step = np.clip(speed, planning.min_speed, planning.max_speed) / RATE
    return np.asarray(np.cumsum(step, axis=1) - step[:, :1])


def _with_speed_changes(
    cruising: Float[np.ndarray, "route time"], seconds: np.ndarray, share: float, random: np.random.Generator
) -> Float[np.ndarray, "route time"]:
    """Some drives brake to a stop, some pull away, and some do one after the other."""
    each = (len(cruising), 1)
    duration = seconds[0, -1]
    braking = random.uniform(*BRAKING, each)
    stops_at = random.uniform(-0.2, 0.7, each) * duration + cruising[:, :1] / braking
    leaves_at = random.uniform(-1, 0.5 * duration, each)
    pulls_away = random.random(each) < 0.4
    leaves_at = np.where(pulls_away, leaves_at, stops_at + random.uniform(0.5, 4, each))
    slowing = np.where(pulls_away, 0, braking * (stops_at - seconds))
    gaining = random.uniform(*PULLING_AWAY, each) * (seconds - leaves_at)
    limit = np.maximum(np.maximum(slowing, gaining), 0)
    return np.where(random.random(each) < share, np.minimum(cruising, limit), cruising)


def _wave(x: Float[np.ndarray, "route n"], shortest: float, longest: float, random: np.random.Generator) -> np.ndarray:
    period = random.uniform(shortest, longest, (len(x), 1))
    phase = random.random((len(x), 1))
    return np.asarray(np.sin(2 * np.pi * (x / period + phase)))


def _walk(
    graph: LaneGraph, starts: Int[np.ndarray, " route"], steps: int, turn_weight: float, random: np.random.Generator
) -> Int[np.ndarray, "route step"]:
    thresholds = graph.branch_thresholds(turn_weight)
    visited = np.empty((steps, len(starts)), dtype=np.intp)
    visited[0] = starts
    for step, draws in enumerate(random.random((steps - 1, len(starts), 1))):
        here = visited[step]
        visited[step + 1] = graph.successors[here, (draws < thresholds[here]).argmax(axis=1)]
    return visited.T


def _lane_changes(
    graph: LaneGraph, visited: np.ndarray, along: np.ndarray, share: float, random: np.random.Generator
) -> Float[np.ndarray, "route step"]:
    """The leftward offset of routes that begin in a neighbouring lane and then join their own."""
    side = random.integers(2, size=(len(visited), 1))
    begin = along[:, -1:] * random.uniform(-0.1, 0.4, side.shape)
    progress = np.clip((along - begin) / LANE_CHANGE_LENGTH, 0, 1)
    has_room = (graph.has_neighbour[visited, side] | (progress == 1)).all(axis=1, keepdims=True)
    changes = has_room & (random.random(side.shape) < share)
    return np.asarray(changes * (1 - 2 * side) * graph.width[visited[:, :1]] * (1 + np.cos(np.pi * progress)) / 2)


def _interpolate(values: np.ndarray, along: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.empty((*wanted.shape, values.shape[-1]))
    # Laid end to end, all routes take one call.
    shift = np.arange(len(along))[:, None] * (along.max() + 1)
    return np.stack([np.interp(wanted + shift, (along + shift).ravel(), axis) for axis in values.reshape(-1, 4).T], -1)


def boxes_overlap(
    first: Float[np.ndarray, "*shape xyz_yaw"],
    second: Float[np.ndarray, "*shape xyz_yaw"],
    first_size: ArrayLike = CAR_FOOTPRINT,
    second_size: ArrayLike = CAR_FOOTPRINT,
) -> Bool[np.ndarray, "*shape"]:
    """Two rectangles, sized as length and width, overlap unless one of their four edge directions separates them."""
    turn = first[..., 3] - second[..., 3]
    cos = np.abs(np.cos(turn))
    sin = np.abs(np.sin(turn))
    sizes = np.asarray(first_size), np.asarray(second_size)
    overlap = np.abs(first[..., 2] - second[..., 2]) < 3  # else one is on a bridge
    for (ahead, left), (own, other) in ((seen_from(first, second), sizes), (seen_from(second, first), sizes[::-1])):
        reach_ahead = (own[..., 0] + other[..., 0] * cos + other[..., 1] * sin) / 2
        reach_left = (own[..., 1] + other[..., 1] * cos + other[..., 0] * sin) / 2
        overlap = overlap & (np.abs(ahead) < reach_ahead) & (np.abs(left) < reach_left)
    return np.asarray(overlap)
