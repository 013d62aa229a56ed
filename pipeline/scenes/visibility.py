"""Which pixels of a picture show each box."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.actors import Actors, box_corners
from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.projection import level_transform, project, rays
from codrive.pipeline.scenes.place import Place

NEAR = 0.3  # metres
DEPTH_TOLERANCE = 0.2  # metres in front of a box at which a surface is still taken for its own
EDGES = np.array([pair for pair in combinations(range(8), 2) if (pair[0] ^ pair[1]).bit_count() == 1])


@dataclass(frozen=True)
class Sighting:
    """One box in one picture."""

    pixels: int  # that would show it if nothing were in the way
    visible_pixels: int
    bounds: tuple[int, int, int, int] | None  # of the visible pixels: left, top, right and bottom


def sightings(clip: Clip, everyone: Actors) -> Iterator[tuple[tuple[int, int, int], dict[int, Sighting]]]:
    """For each vehicle, view and time, the boxes that the picture's frame holds, by their place in `everyone`."""
    assert clip.calibration is not None
    size = clip.meta.height, clip.meta.width
    for time in range(clip.meta.frames):
        cameras = clip.calibration.world_from_camera[time]
        depth = _known_depth(clip, everyone, time)
        for vehicle, view in np.ndindex(cameras.shape[:2]):
            others = [int(box) for box in np.flatnonzero(everyone.present[time]) if box != vehicle]
            lens = clip.calibration.intrinsics[vehicle, view]
            boxes = {box: (everyone.poses[time, box], everyone.sizes[box]) for box in others}
            known = None if depth is None else depth[vehicle, view]
            yield (vehicle, view, time), _in_picture(boxes, lens, cameras[vehicle, view], size, known)


def knows_scenery(clip: Clip) -> bool:
    """Whether buildings and trees can hide a box in every frame. Otherwise only other boxes can."""
    has_truth = clip.truth is not None and len(clip.truth.frames) == clip.meta.frames
    return has_truth or Place.of_clip(clip.meta) is not None


def _known_depth(clip: Clip, everyone: Actors, time: int) -> Float[np.ndarray, "vehicle view height width"] | None:
    assert clip.calibration is not None
    if clip.truth is not None and time in clip.truth.frames:
        return np.asarray(clip.truth.depth[:, :, list(clip.truth.frames).index(time)])
    if place := Place.of_clip(clip.meta):
        now = slice(time, time + 1)
        calibration = Calibration(clip.calibration.world_from_camera[now], clip.calibration.intrinsics)
        return place.depth(everyone.during(now), calibration, clip.meta.height, clip.meta.width)[:, :, 0]
    return None


def _in_picture(
    boxes: dict[int, tuple[np.ndarray, np.ndarray]],
    lens: np.ndarray,
    world_from_camera: np.ndarray,
    size: tuple[int, int],
    known_depth: Float[np.ndarray, "height width"] | None,
) -> dict[int, Sighting]:
    """`boxes` are poses and sizes. With a known depth, a pixel shows a box if its surface lies within the box."""
    nearest = np.full(size, np.inf)
    spans = {}
    for box, (pose, extent) in boxes.items():
        if window := _window(box_corners(pose, extent), lens, world_from_camera, size):
            enters, leaves = _depths_within(pose, extent, lens, world_from_camera, window)
            nearest[window] = np.minimum(nearest[window], enters)
            spans[box] = window, enters, leaves
    found = {}
    for box, (window, enters, leaves) in spans.items():
        covered = np.isfinite(enters)
        if known_depth is None:
            visible = covered & (enters <= nearest[window])
        else:
            # Pixels that look through the box at what lies behind it count neither way.
            covered &= known_depth[window] < leaves + DEPTH_TOLERANCE
            visible = covered & (known_depth[window] > enters - DEPTH_TOLERANCE)
        rows, columns = np.nonzero(visible)
        rows += window[0].start
        columns += window[1].start
        bounds = (
            (int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1) if len(rows) else None
        )
        found[box] = Sighting(int(covered.sum()), len(rows), bounds)
    return found


def _window(
    corners: Float[np.ndarray, "8 3"], lens: np.ndarray, world_from_camera: np.ndarray, size: tuple[int, int]
) -> tuple[slice, slice] | None:
    """The rows and columns around the part of a box that lies ahead of the camera."""
    _, depth = project(corners, lens, world_from_camera)
    ahead = depth > NEAR
    if not ahead.any():
        return None
    start, end = EDGES[ahead[EDGES[:, 0]] != ahead[EDGES[:, 1]]].T
    share = (NEAR - depth[start]) / (depth[end] - depth[start])
    crossings = corners[start] + share[:, None] * (corners[end] - corners[start])
    pixels, _ = project(np.vstack([corners[ahead], crossings]), lens, world_from_camera)
    left, top = np.clip(np.floor(pixels.min(axis=0)), 0, size[::-1]).astype(int)
    right, bottom = np.clip(np.ceil(pixels.max(axis=0)), 0, size[::-1]).astype(int)
    return (slice(top, bottom), slice(left, right)) if top < bottom and left < right else None


def _depths_within(
    pose: np.ndarray, extent: np.ndarray, lens: np.ndarray, world_from_camera: np.ndarray, window: tuple[slice, slice]
) -> tuple[Float[np.ndarray, "row column"], Float[np.ndarray, "row column"]]:
    """The depths at which each pixel's ray enters a box and leaves it. It enters at infinity if it misses."""
    rows, columns = np.mgrid[window] + 0.5
    box_from_camera = np.linalg.inv(level_transform(pose)) @ world_from_camera
    directions = rays(np.column_stack([columns.ravel(), rows.ravel()]), lens) @ box_from_camera[:3, :3].T
    walls = np.array([(-0.5, -0.5, 0), (0.5, 0.5, 1)])[:, None] * extent
    depths = (walls - box_from_camera[:3, 3]) / np.where(directions == 0, 1e-12, directions)
    enters = np.maximum(depths.min(axis=0).max(axis=1), NEAR)
    leaves = depths.max(axis=0).min(axis=1)
    return np.where(enters < leaves, enters, np.inf).reshape(rows.shape), leaves.reshape(rows.shape)
