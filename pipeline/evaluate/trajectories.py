"""ADE and DTW, with DrivingGen's alignment and smoothing (appendix B.1.1)."""

import numpy as np
from jaxtyping import Float
from scipy.signal import savgol_filter
from scipy.spatial.distance import cdist

from codrive.pipeline.clips.projection import seen_from
from codrive.pipeline.evaluate.protocol import PROTOCOL

type Path2D = Float[np.ndarray, "time forward_left"]  # from where the camera starts, and the way that it looks
SMOOTHING_WINDOW = 5
SMOOTHING_ORDER = 3


def commanded_path(world_from_camera: Float[np.ndarray, "time 4 4"]) -> Path2D:
    first = world_from_camera[0]
    start = np.append(first[:3, 3], np.arctan2(first[1, 2], first[0, 2]))
    return np.column_stack(seen_from(start, world_from_camera[:, :3, 3]))


def aligned(recovered: Path2D, commanded: Path2D) -> tuple[Path2D, Path2D]:
    """The recovered path turned onto the commanded one about their start, without scaling, and both smoothed.

    The turn is limited. It is to forgive odometry's error in heading, not a drive in another direction.
    """
    found, wanted = (path @ np.array([1, 1j]) for path in (recovered, commanded))
    # In the plane, Procrustes' best proper rotation is the angle of this sum.
    best_turn = np.angle(np.vdot(found, wanted))
    limit = np.radians(PROTOCOL.most_turn)
    found = found * np.exp(1j * np.clip(best_turn, -limit, limit))
    return _smoothed(np.column_stack([found.real, found.imag])), _smoothed(commanded)


def _smoothed(path: Path2D) -> Path2D:
    return savgol_filter(path, SMOOTHING_WINDOW, SMOOTHING_ORDER, axis=0) if len(path) >= SMOOTHING_WINDOW else path


def displacements(recovered: Path2D, commanded: Path2D) -> Float[np.ndarray, " time"]:
    return np.asarray(np.linalg.norm(recovered - commanded, axis=1))


def ade(recovered: Path2D, commanded: Path2D) -> float:
    return float(displacements(recovered, commanded).mean())


def dtw_so_far(recovered: Path2D, commanded: Path2D) -> Float[np.ndarray, " time"]:
    """The DTW of both paths up to each frame."""
    # A cell is reached by coming down somewhere to its left and moving along, so a row is one running minimum.
    costs = cdist(recovered, commanded)
    after = costs.cumsum(axis=1)
    totals = np.concatenate([[np.inf], after[0]])
    row = totals[1:]
    diagonal = totals[:-1]
    so_far = [row[0]]
    for time, (along, before) in enumerate(zip(after[1:], (after - costs)[1:], strict=True), start=1):
        np.add(along, np.minimum.accumulate(np.minimum(row, diagonal) - before), out=row)
        so_far.append(row[time])
    return np.array(so_far)


def dtw(recovered: Path2D, commanded: Path2D) -> float:
    return float(dtw_so_far(recovered, commanded)[-1])
