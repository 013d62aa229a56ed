"""Filtering by distance and shared view, and balancing what is left."""

from collections.abc import Sequence

import numpy as np

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import in_image, lift, project
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.params.evaluation import Cases

REACH = 35.0  # metres
STANDING = 0.5  # m/s


def shared_view(clip: Clip, frames: int) -> float:
    """The share of what either of the first two vehicles sees nearby that the other sees too, at their best moment."""
    assert clip.calibration is not None
    intrinsics = clip.calibration.intrinsics
    height = clip.meta.height
    width = clip.meta.width
    # Equal areas of a fan through the middle of each image.
    eighths = (np.arange(8) + 0.5) / 8
    columns, depth = (axis.ravel() for axis in np.meshgrid(eighths, np.sqrt(eighths)))
    pixels = np.column_stack([columns * width, np.full(len(columns), height / 2)])
    shares = []
    for poses in clip.calibration.world_from_camera[:frames:4]:
        seen = []
        for own, other in ((0, 1), (1, 0)):
            points = np.concatenate(
                [lift(pixels, REACH * depth, *camera) for camera in zip(intrinsics[own], poses[own], strict=True)]
            )
            cameras = zip(intrinsics[other], poses[other], strict=True)
            seen.append(
                np.any([in_image(*project(points, *camera), height, width, REACH) for camera in cameras], axis=0)
            )
        shares.append(np.mean(seen))
    return float(max(shares))


def suitable(clip: Clip, settings: Cases) -> bool:
    if clip.calibration is None or len(clip.meta.vehicles) < 2 or clip.meta.frames < settings.frames:
        return False
    places = clip.calibration.world_from_camera[: settings.frames, :2, :, :3, 3].mean(axis=2)
    closest = np.linalg.norm(places[:, 0] - places[:, 1], axis=1).min()
    return bool(closest <= settings.max_distance) and shared_view(clip, settings.frames) >= settings.min_shared_view


def pace(clip: Clip) -> str | None:
    """Whether the case's vehicles stand, stop or start, or keep moving. On a standing one, `frozen` is right."""
    if clip.calibration is None:
        return None
    places = clip.calibration.world_from_camera[:, :, clip.meta.front, :3, 3]
    standing = RATE * np.linalg.norm(np.diff(places, axis=0), axis=-1) < STANDING
    if standing.all(axis=0).any():
        return "a vehicle stands still"
    return "a vehicle stops or pulls away" if standing.any() else "all vehicles keep moving"


def balanced(traits: Sequence[Sequence[object]], count: int) -> list[int]:
    """Again and again, the candidate whose traits are rarest among those taken, for the number of values each has."""
    codes = [
        np.unique([str(value) for value in column], return_inverse=True)[1] for column in zip(*traits, strict=True)
    ]
    crowding = np.zeros(len(traits))
    taken = []
    for _ in range(count):
        best = int(crowding.argmin())
        taken.append(best)
        for column in codes:
            crowding[column == column[best]] += column.max() + 1
        crowding[best] = np.inf
    return sorted(taken)
