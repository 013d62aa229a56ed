"""Generated towns: a bent grid of streets of several widths, with crossroads and T-junctions."""

from collections import defaultdict
from itertools import product

import numpy as np
from jaxtyping import Float

from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.simulate.lanes import NONE, Lane, LaneGraph, resample

STREETS = 5  # in each direction
LANE_WIDTH = 3.5
PARKING = 2.0  # metres wide
CORNER = 5.0  # metres from a junction's mouth to the edge of the crossing street
# Under A.1's filters two cars that head the same way must pass 8 m apart, which takes four lanes.
AVENUE_LANES = 4

Node = tuple[int, int]
Arm = tuple[tuple[int, int], list[int]]  # a direction of travel, and its lanes from the centre line outward


def generate_town(name: str, varied: bool = False) -> LaneGraph:
    """A varied town has narrower streets, and most have room to park."""
    random = random_stream("town", name)
    lane_counts = random.choice([1, 2], size=(2, STREETS), p=[0.85, 0.15] if varied else [0.6, 0.4])
    lane_counts[random.integers(2), random.integers(1, STREETS - 1)] = 2 if varied else AVENUE_LANES
    lane_width = random.uniform(3.1, LANE_WIDTH) if varied else LANE_WIDTH
    parking = PARKING if varied and random.random() < 0.8 else 0.0
    half_widths = lane_counts * lane_width
    offsets = np.cumsum(random.uniform(36, 62, (2, STREETS)) + 2 * half_widths, axis=1) - half_widths

    lanes: list[Lane] = []
    arriving: dict[Node, list[Arm]] = defaultdict(list)
    leaving: dict[Node, list[Arm]] = defaultdict(list)
    for pair in _street_segments(random):
        for start, end in (pair, pair[::-1]):
            axis = 0 if start[0] != end[0] else 1
            step = (end[0] - start[0], end[1] - start[1])
            forward = np.array([*step, 0])
            right = np.array([step[1], -step[0], 0])
            mouths = [
                np.array([offsets[0, node[0]], offsets[1, node[1]], 0])
                + side * forward * (half_widths[axis, node[axis]] + CORNER)
                for node, side in ((start, 1), (end, -1))
            ]
            ids = list(range(len(lanes), len(lanes) + lane_counts[1 - axis, start[1 - axis]]))
            for place, (left_id, right_id) in enumerate(zip([NONE, *ids[:-1]], [*ids[1:], NONE], strict=True)):
                line = np.array(mouths) + right * (place + 0.5) * lane_width
                lanes.append(Lane(line, lane_width, left=left_id, right=right_id))
            leaving[start].append((step, ids))
            arriving[end].append((step, ids))
    for node, arms in arriving.items():
        for into, out_of in product(arms, leaving[node]):
            _connect(lanes, into, out_of)

    amplitude = random.uniform(2, 7, 2)
    wavelength = random.uniform(38, 60, 2)
    phase = random.uniform(0, 7, 2)
    for lane in lanes:
        lane.points = resample(lane.points, 1.0)
        lane.points[:, :2] += amplitude * np.sin(lane.points[:, 1::-1] / wavelength + phase)
    return LaneGraph(lanes, parking)


def _street_segments(random: np.random.Generator) -> list[tuple[Node, Node]]:
    segments = []
    thinned: set[Node] = set()
    for x, y, (step_x, step_y) in product(range(STREETS), range(STREETS), ((1, 0), (0, 1))):
        ends = (x, y), (x + step_x, y + step_y)
        if max(ends[1]) >= STREETS:
            continue
        # An inner junction loses one arm at most, so that no street is a dead end.
        inner = all(min(node) > 0 and max(node) < STREETS - 1 and node not in thinned for node in ends)
        if inner and random.random() < 0.2:
            thinned.update(ends)
        else:
            segments.append(ends)
    return segments


def _connect(lanes: list[Lane], into: Arm, out_of: Arm) -> None:
    """Add the junction lanes from one arm to another. Every lane gets a way on; there are no U-turns."""
    step_in, sources = into
    step_out, targets = out_of
    if np.dot(step_in, step_out) < 0:
        return
    if step_in[0] * step_out[1] - step_in[1] * step_out[0] < 0:  # a right turn pairs lanes from the kerb inward
        sources = sources[::-1]
        targets = targets[::-1]
    for place, source in enumerate(sources):
        target = targets[min(place, len(targets) - 1)]
        curve = _curve(
            lanes[source].points[-1], np.array([*step_in, 0]), lanes[target].points[0], np.array([*step_out, 0])
        )
        lanes[source].successors.append(len(lanes))
        lanes.append(Lane(curve, lanes[source].width, in_junction=True, successors=[target]))


def _curve(
    start: Float[np.ndarray, "3"],
    way_in: Float[np.ndarray, "3"],
    end: Float[np.ndarray, "3"],
    way_out: Float[np.ndarray, "3"],
) -> Float[np.ndarray, "point 3"]:
    """A cubic Bezier curve; handles of 0.55 of each leg make a turn nearly a circular arc."""
    handle = 0.33 if way_in @ way_out > 0 else 0.55
    first = start + way_in * handle * ((end - start) @ way_in)
    second = end - way_out * handle * ((end - start) @ way_out)
    t = np.linspace(0, 1, 48)[:, None]
    return np.asarray((1 - t) ** 3 * start + 3 * (1 - t) ** 2 * t * first + 3 * (1 - t) * t**2 * second + t**3 * end)
