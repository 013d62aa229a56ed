"""A dataset's labelled boxes, at any rate, to a clip's actors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float64, Shaped

from codrive.pipeline.clips.actors import ActorKind, Actors
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.ingest.timing import TOLERANCE

LONGEST_STEP = 0.75  # seconds between an actor's boxes, which nuScenes has every 0.5. Over longer ones it is absent
REACH = 80.0  # metres; actors that stay further from every camera are left out


@dataclass(frozen=True)
class LabelledBoxes:
    """A row for each box, in the cameras' world and on their clock."""

    ids: Shaped[np.ndarray, " box"]  # equal for the boxes of one actor
    kinds: Shaped[np.ndarray, " box"]
    times: Float64[np.ndarray, " box"]
    poses: Float64[np.ndarray, "box xyz_yaw"]  # the middle of the floor, and radians to the left of x
    sizes: Float64[np.ndarray, "box length_width_height"]

    def __post_init__(self) -> None:
        if not all(np.isfinite(values).all() for values in (self.times, self.poses, self.sizes)):
            raise BadRecording("one of its actors' boxes is not finite")
        if (self.sizes <= 0).any():
            raise BadRecording("one of its actors' boxes has no size")

    @classmethod
    def from_centres(cls, ids: Sequence[object], kinds: Sequence[str], rows: Sequence[Sequence[float]]) -> Self:
        """Each row is the time, the centre's x, y and z, the yaw, and the length, width and height."""
        values = np.array(rows, float).reshape(-1, 8)
        poses = values[:, 1:5]
        sizes = values[:, 5:]
        poses[:, 2] -= sizes[:, 2] / 2
        return cls(np.array(ids), np.array(kinds, str), values[:, 0], poses, sizes)

    def tracks(self) -> list[np.ndarray]:
        """Each actor's rows, in the order of time."""
        order = np.lexsort([self.times, self.ids])
        _, starts = np.unique(self.ids[order], return_index=True)
        return list(np.split(order, starts)[1:])


def vehicle_kind(length: float, height: float) -> ActorKind:
    """For datasets that do not tell vehicles apart."""
    if length > 6.5 or height > 2.9:
        return "truck"
    return "van" if height > 2.0 else "car"


def actors_at(
    boxes: LabelledBoxes, times: Float64[np.ndarray, " time"], cameras: Float64[np.ndarray, "time camera 3"]
) -> Actors:
    tracks = boxes.tracks()
    poses = np.zeros((len(times), len(tracks), 4))
    present = np.zeros((len(times), len(tracks)), bool)
    for actor, rows in enumerate(tracks):
        poses[:, actor], present[:, actor] = _resampled(boxes.times[rows], boxes.poses[rows], times)
    distances = np.linalg.norm(poses[:, :, None, :3] - cameras[:, None], axis=-1).min(axis=-1)
    near: list[int] = np.flatnonzero((present & (distances < REACH)).any(axis=0)).tolist()
    first_rows: list[int] = [tracks[actor].item(0) for actor in near]
    sizes = np.zeros((len(near), 3))
    for place, actor in enumerate(near):
        labelled_sizes = boxes.sizes[tracks[actor]]
        sizes[place] = np.median(labelled_sizes, axis=0)
    return Actors(
        kinds=boxes.kinds[first_rows],
        colours=np.full((len(near), 3), np.nan),
        sizes=sizes,
        poses=poses[:, near],
        present=present[:, near],
    )


def _resampled(known: np.ndarray, poses: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The poses at `times`, and whether the actor was labelled around then."""
    columns = [*poses[:, :3].T, np.unwrap(poses[:, 3])]
    resampled = np.column_stack([np.interp(times, known, column) for column in columns])
    padded = np.concatenate([[-np.inf], known, [np.inf]])
    following = np.searchsorted(padded, times)
    since = times - padded[following - 1]
    until = padded[following] - times
    return resampled, (since + until <= LONGEST_STEP) | (np.minimum(since, until) <= TOLERANCE)
