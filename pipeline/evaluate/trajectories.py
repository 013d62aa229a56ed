"""ADE and DTW, with DrivingGen's alignment and smoothing (appendix B.1.1)."""

import numpy as np
from jaxtyping import Float
from scipy.signal import savgol_filter
from scipy.spatial.distance import cdist

type Path2D = Float[np.ndarray, "time 2"]


def aligned(recovered: Path2D, commanded: Path2D) -> tuple[Path2D, Path2D]:
    """Both start at the origin, the commanded path along +x, and the other turned onto it without scaling."""
    found, wanted = (path @ np.array([1, 1j]) for path in (recovered - recovered[0], commanded - commanded[0]))
    away = wanted[np.abs(wanted) >= 1]
    wanted = wanted * np.exp(-1j * np.angle(away[0])) if len(away) else wanted
    # In the plane, Procrustes' best proper rotation is the angle of this sum.
    found = found * np.exp(1j * np.angle(np.vdot(found, wanted)))
    first, second = (np.column_stack([path.real, path.imag]) for path in (found, wanted))
    return (
        (savgol_filter(first, 5, 3, axis=0), savgol_filter(second, 5, 3, axis=0))
        if len(first) >= 5
        else (first, second)
    )


def ade(recovered: Path2D, commanded: Path2D) -> float:
    return float(np.linalg.norm(recovered - commanded, axis=1).mean())


def dtw(recovered: Path2D, commanded: Path2D) -> float:
    # A cell is reached by coming down somewhere to its left and moving along, so a row is one running minimum.
    costs = cdist(recovered, commanded)
    after = costs.cumsum(axis=1)
    totals = np.concatenate([[np.inf], after[0]])
    row = totals[1:]
    diagonal = totals[:-1]
    for along, before in zip(after[1:], (after - costs)[1:], strict=True):
        np.add(along, np.minimum.accumulate(np.minimum(row, diagonal) - before), out=row)
    return float(row[-1])
