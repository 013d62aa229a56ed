"""From manoeuvres, waypoints or a pose file to a pose for every frame, and whether a car could drive that."""

import re
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.tables import read_table
from codrive.pipeline.scenes.spec import MOST_FRAMES
from codrive.pipeline.simulate.lanes import arc_length, headings, resample, wrap
from codrive.pipeline.simulate.routes import boxes_overlap

PathPoses = Float[np.ndarray, "time xyz_yaw"]
# In metres:
STEP = 0.05
RADIUS = 10.0
LANE = 3.5
LANE_CHANGE = 20.0
TIGHTEST = 3.5
GRIP = 9.0  # m/s²
FASTEST = 60.0  # m/s
NUMBER = r"(\d+(?:\.\d*)?)\s*"
METRES = NUMBER + r"(?:m|metres|meters)?"
STRAIGHT = re.compile(rf"straight\s+{METRES}")
TURN = re.compile(rf"(left|right)\s+{NUMBER}(?:°|º|deg|degrees)?(?:\s+radius\s+{METRES})?")
CHANGE = re.compile(r"lane\s+(left|right)")


def from_manoeuvres(text: str, start: Float[np.ndarray, " xyz_yaw"], speed: float) -> PathPoses:
    turning: list[np.ndarray] = []  # radians in each STEP
    for part in filter(None, (part.strip() for part in re.split(r"[,;]", text.lower()))):
        side = -1 if "right" in part else 1
        if found := STRAIGHT.fullmatch(part):
            length = float(found[1])
            angle = 0.0
        elif found := TURN.fullmatch(part):
            angle = np.radians(float(found[2]))
            length = angle * float(found[3] or RADIUS)
        elif CHANGE.fullmatch(part):
            length = LANE_CHANGE
            angle = 0.0
        else:
            raise UserError(
                f"'{part}' is not a manoeuvre. Write 'straight 20 m', 'left 90°', 'right 45° radius 15 m'\n"
                "or 'lane left', with decimal points, or name a .csv or .txt file of poses."
            )
        _check_length(STEP * sum(map(len, turning)) + length, speed)
        count = max(1, round(length / STEP))
        weave = np.sin(2 * np.pi * (np.arange(count) + 0.5) / count) * 2 * np.pi * LANE / LANE_CHANGE**2 * STEP
        turning.append(side * (weave if part.startswith("lane") else np.full(count, angle / count)))
    if not turning:
        raise UserError("the path is empty.")
    yaw = start[3] + np.cumsum(turns := np.concatenate(turning)) - turns / 2
    steps = STEP * np.column_stack([np.cos(yaw), np.sin(yaw), np.zeros(len(yaw))])
    return _at_speed(start[:3] + np.vstack([np.zeros(3), np.cumsum(steps, axis=0)]), speed)


def from_waypoints(points: Float[np.ndarray, "point 2"], start: np.ndarray | None, speed: float) -> PathPoses:
    """A smooth curve through the points, which leaves `start`, if there is one, along its heading."""
    line = np.column_stack([points, np.full(len(points), 0 if start is None else start[2])])
    line = line if start is None else np.vstack([start[:3], line])
    line = line[np.diff(arc_length(line), prepend=-1) > 0.01]
    if len(line) < 2:
        raise UserError("a path needs two different waypoints, or a `start` and one.")
    along = arc_length(line)
    _check_length(along[-1], speed)
    leaving: Any = "natural" if start is None else (1, np.array([np.cos(start[3]), np.sin(start[3]), 0]))
    curve = CubicSpline(along, line, bc_type=(leaving, "natural"))
    return _at_speed(resample(curve(np.linspace(0, along[-1], int(along[-1] / STEP) + 2)), STEP), speed)


def from_file(path: Path) -> PathPoses:
    x, y, heading = read_table(path, ("x", "y", "heading")).stacked("x", "y", "heading").T
    if not 2 <= len(x) <= MOST_FRAMES:
        raise UserError(f"{path} has {len(x)} poses, and a scene has 2 to {MOST_FRAMES} frames.")
    return np.column_stack([x, y, np.zeros(len(x)), np.unwrap(np.radians(heading))])


def _check_length(metres: float, speed: float) -> None:
    if metres / speed * RATE > MOST_FRAMES or speed > FASTEST:
        raise UserError(
            f"{metres:.0f} m at {speed:g} m/s is past the limits of {MOST_FRAMES} frames and {FASTEST:g} m/s."
        )


def _at_speed(line: Float[np.ndarray, "point 3"], speed: float) -> PathPoses:
    along = arc_length(line)
    poses = np.column_stack([line, np.unwrap(headings(line))])
    wanted = np.arange(max(2, int(along[-1] / speed * RATE + 1e-6) + 1)) * speed / RATE
    return np.column_stack([np.interp(wanted, along, column) for column in poses.T])


def lasting(poses: PathPoses, frames: int) -> PathPoses:
    """Cut, or continued straight on at the last speed."""
    step = np.linalg.norm(poses[-1, :2] - poses[-2, :2]) * np.array([np.cos(poses[-1, 3]), np.sin(poses[-1, 3]), 0, 0])
    return np.vstack([poses, poses[-1] + np.arange(1, frames - len(poses) + 1)[:, None] * step])[:frames]


def check_drivable(poses: PathPoses) -> None:
    moves = np.diff(poses[:, :2], axis=0) @ np.array([1, 1j])
    turns = np.abs(np.diff(poses[:, 3]))
    speed = np.abs(moves) * RATE
    slip = np.abs(wrap(2 * (np.angle(moves) - (poses[1:, 3] + poses[:-1, 3]) / 2))) / 2  # reversing is allowed
    faults = {
        f"it is faster than {FASTEST:g} m/s. Positions must be in metres, ten a second": speed > FASTEST,
        "the car moves sideways. Headings are in degrees, anticlockwise from +x": (slip > 0.35) & (speed > 1),
        f"it turns tighter than a radius of {TIGHTEST:g} m": turns > np.abs(moves) / TIGHTEST + 0.005,
        "it is too fast for the bend. Lower the speed, or widen the radius": speed * turns * RATE > GRIP,
        "its speed jumps": np.abs(np.diff(speed, prepend=speed[0])) * RATE > 2 * GRIP,
    }
    for fault, where in faults.items():
        if where.any():
            raise UserError(f"the path cannot be driven at {where.argmax() / RATE:.1f} s: {fault}.")


def check_apart(paths: dict[str, PathPoses], changed: set[str]) -> None:
    for first, second in combinations(paths, 2):
        if changed & {first, second} and (touching := boxes_overlap(paths[first], paths[second])).any():
            time = touching.argmax()
            x, y = paths[first][time, :2]
            raise UserError(f"vehicles {first} and {second} collide at {time / RATE:.1f} s, near ({x:.1f}, {y:.1f}).")
