"""Drives along the lane graph, many at a time."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter1d

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.params.simulation import Planning
from codrive.pipeline.simulate.lanes import SPACING, LaneGraph, arc_length, headings, leftward

LEAD = 3  # points walked before the first frame and after the last, which smoothing needs
LANE_CHANGE_LENGTH = 18.0
OVERLAP_BOX = (5.6, 2.3)  # the largest car and a margin


def sample_routes(
    graph: LaneGraph,
    starts: Int[np.ndarray, " route"],
    frames: int,
    planning: Planning,
    random: np.random.Generator,
    turn_weight: float = 1.0,
    lane_change_share: float = 0.0,
) -> Float[np.ndarray, "kept time xyz_yaw"]:
    """One drive from each start. Those that reach a dead end are left out."""
    travelled = _distance_over_time(len(starts), frames, planning, random)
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
    return _interpolate(poses[complete], along[complete], travelled[complete])


def _distance_over_time(count: int, frames: int, planning: Planning, random: np.random.Generator) -> np.ndarray:
    seconds = np.broadcast_to(np.arange(frames) / RATE, (count, frames))
    speed = random.uniform(planning.min_speed, planning.max_speed, (count, 1))
    speed = speed * (1 + planning.speed_jitter * _wave(seconds, 4, 10, random))
    step = np.clip(speed, planning.min_speed, planning.max_speed) / RATE
    return np.asarray(np.cumsum(step, axis=1) - step[:, :1])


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


def seen_from(
    observer: Float[np.ndarray, "*shape xyz_yaw"], target: Float[np.ndarray, "*shape xyz_yaw"]
) -> tuple[Float[np.ndarray, "*shape"], Float[np.ndarray, "*shape"]]:
    """How far the target is ahead of the observer, and how far to its left."""
    east = target[..., 0] - observer[..., 0]
    north = target[..., 1] - observer[..., 1]
    cos = np.cos(observer[..., 3])
    sin = np.sin(observer[..., 3])
    return cos * east + sin * north, cos * north - sin * east


def boxes_overlap(
    first: Float[np.ndarray, "*shape xyz_yaw"], second: Float[np.ndarray, "*shape xyz_yaw"]
) -> Bool[np.ndarray, "*shape"]:
    """Two rectangles overlap unless one of their four edge directions separates them."""
    length, width = OVERLAP_BOX
    turn = first[..., 3] - second[..., 3]
    cos = np.abs(np.cos(turn))
    sin = np.abs(np.sin(turn))
    reach_ahead = (length * (1 + cos) + width * sin) / 2
    reach_left = (width * (1 + cos) + length * sin) / 2
    overlap = np.abs(first[..., 2] - second[..., 2]) < 3  # else one is on a bridge
    for ahead, left in (seen_from(first, second), seen_from(second, first)):
        overlap = overlap & (np.abs(ahead) < reach_ahead) & (np.abs(left) < reach_left)
    return np.asarray(overlap)
