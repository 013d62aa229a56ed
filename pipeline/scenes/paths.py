"""From waypoints or a pose file to a pose for every frame, and whether a car could drive that."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.interpolate import Akima1DInterpolator, CubicSpline

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.tables import TextTable, read_table
from codrive.pipeline.scenes.spec import FASTEST, MOST_FRAMES
from codrive.pipeline.simulate.lanes import arc_length, headings, resample, wrap

PathPoses = Float[np.ndarray, "time xyz_yaw"]
# In metres:
STEP = 0.05
TIGHTEST = 3.5
GRIP = 9.0  # m/s²


def standing(pose: Float[np.ndarray, " xyz_yaw"]) -> PathPoses:
    return np.array([pose, pose])


def from_waypoints(points: Float[np.ndarray, "point 2"], start: np.ndarray | None, speed: float) -> PathPoses:
    """A smooth curve through the points, which leaves `start`, if there is one, along its heading."""
    line = np.column_stack([points, np.full(len(points), 0 if start is None else start[2])])
    line = line if start is None else np.vstack([start[:3], line])
    line = line[np.diff(arc_length(line), prepend=-1) > 0.01]
    if start is not None and (len(line) < 2 or not speed):
        return standing(start)
    if len(line) < 2 or not speed:
        raise UserError("a path needs two different waypoints and a speed, or else a `start`.")
    along = arc_length(line)
    check_duration(along[-1] / speed, speed)
    leaving: Any = "natural" if start is None else (1, np.array([np.cos(start[3]), np.sin(start[3]), 0]))
    curve = CubicSpline(along, line, bc_type=(leaving, "natural"))
    line = resample(curve(np.linspace(0, along[-1], int(along[-1] / STEP) + 2)), STEP)
    frames = max(2, int(arc_length(line)[-1] / speed * RATE + 1e-6) + 1)
    return poses_along(line, np.arange(frames) * speed / RATE)


def from_file(path: Path) -> PathPoses:
    """A row for each frame, or rows at any rate if there is a time column."""
    table = read_table(path, ("x", "y", "heading"))
    x, y, heading = table.stacked("x", "y", "heading").T
    poses = np.column_stack([x, y, np.zeros(len(x)), np.unwrap(np.radians(heading))])
    if "time" in table.columns and len(poses) > 1:
        poses = _at_frames(poses, table)
    if not 2 <= len(poses) <= MOST_FRAMES:
        raise UserError(f"{path} has poses for {len(poses)} frames, and a scene has 2 to {MOST_FRAMES}.")
    return poses


def _at_frames(poses: PathPoses, table: TextTable) -> PathPoses:
    times = table.numbers("time")
    times -= times[0]
    steps = np.diff(times)
    if (steps <= 0).any():
        raise UserError(
            f"the time does not go forward at line {table.lines[(steps <= 0).argmax() + 1]} of {table.path}."
        )
    if np.median(steps) > 2 or times[-1] * RATE > MOST_FRAMES:
        raise UserError(
            f"the times in {table.path} are {np.median(steps):g} s apart and span {times[-1]:g} s; the limits are "
            f"2 s and {MOST_FRAMES // RATE} s.\nIf they are not seconds, name the unit in the header, as in time_ms."
        )
    # Unlike a plain spline, this one does not swing back and forth around a stop.
    curve = Akima1DInterpolator(times, poses, method="makima", extrapolate=True)
    return np.asarray(curve(np.arange(int(times[-1] * RATE + 1e-4) + 1) / RATE))


def check_duration(seconds: float, speed: float) -> None:
    if seconds * RATE > MOST_FRAMES or speed > FASTEST:
        raise UserError(
            f"{seconds:.0f} s at {speed:g} m/s is past the limits of {MOST_FRAMES} frames and {FASTEST:g} m/s."
        )


def poses_along(line: Float[np.ndarray, "point 3"], distances: Float[np.ndarray, " time"]) -> PathPoses:
    along = arc_length(line)
    poses = np.column_stack([line, np.unwrap(headings(line))])
    return np.column_stack([np.interp(distances, along, column) for column in poses.T])


def lasting(poses: PathPoses, frames: int) -> PathPoses:
    """Cut, or continued straight on at the last speed."""
    forward = np.array([np.cos(poses[-1, 3]), np.sin(poses[-1, 3]), 0, 0])
    step = ((poses[-1] - poses[-2]) @ forward) * forward
    return np.vstack([poses, poses[-1] + np.arange(1, frames - len(poses) + 1)[:, None] * step])[:frames]


def check_drivable(poses: PathPoses, on_wheels: bool = True) -> None:
    """Of those that are not `on_wheels`, only the speed is checked."""
    moves = np.diff(poses[:, :2], axis=0) @ np.array([1, 1j])
    turns = np.abs(np.diff(poses[:, 3]))
    speed = np.abs(moves) * RATE
    slip = np.abs(wrap(2 * (np.angle(moves) - (poses[1:, 3] + poses[:-1, 3]) / 2))) / 2  # reversing is allowed
    faults = {f"it is faster than {FASTEST:g} m/s. Positions must be in metres, ten a second": speed > FASTEST}
    if on_wheels:
        faults |= {
            "the car moves sideways. Headings are in degrees, anticlockwise from +x": (slip > 0.35) & (speed > 1),
            f"it turns tighter than a radius of {TIGHTEST:g} m": turns > np.abs(moves) / TIGHTEST + 0.005,
            "it is too fast for the bend. Lower the speed, or widen the radius": speed * turns * RATE > GRIP,
            "its speed jumps": np.abs(np.diff(speed, prepend=speed[0])) * RATE > 2 * GRIP,
        }
    for fault, where in faults.items():
        if where.any():
            raise UserError(f"the path cannot be driven at {where.argmax() / RATE:.1f} s: {fault}.")
