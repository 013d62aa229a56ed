"""Road surfaces, pavements and markings for any lane graph."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from codrive.pipeline.simulate.builtin.looks import Look
from codrive.pipeline.simulate.builtin.mesh import WET_WHEN_RAINING, Mesh, between, quads
from codrive.pipeline.simulate.builtin.textures import Texture
from codrive.pipeline.simulate.lanes import NONE, PAVEMENT, Lane, LaneGraph, headings, leftward, resample, wrap

# Flat layers lie a little apart, so that the depth buffer keeps them in order.
GRASS_LEVEL = -0.08
PAVEMENT_LEVEL = -0.03
PAINT_LEVEL = 0.015
WHITE = (235, 235, 230)


def ground_level(graph: LaneGraph) -> float:
    """The height of most roads; tunnels lie below it and bridges above."""
    return float(np.median(graph.points[:, 2]))


def road_mesh(graph: LaneGraph, look: Look) -> Mesh:
    low = graph.points.min(axis=0) - 400
    high = graph.points.max(axis=0) + 400
    level = graph.points[:, 2].min() + GRASS_LEVEL
    grid = np.stack(np.meshgrid(*np.linspace(low[:2], high[:2], 9).T, [level]), axis=-1)[:, :, 0]
    parts = [_flat(between(grid[:-1], grid[1:]), look.grass, Texture.GRASS)]
    for driven in graph.lanes:
        lane = driven.with_kerb_on_right()
        line = _simplified(lane)
        edge = lane.width / 2
        # Bends stretch a generated town, so lanes overlap a little rather than show gaps.
        kerb = -edge - (graph.parking if lane.right == NONE else 0)
        parts.append(_flat(_ribbon(line, kerb - 0.5, edge + 0.5, 0), look.asphalt, Texture.ASPHALT, WET_WHEN_RAINING))
        if lane.right == NONE:
            pavement = _ribbon(line, kerb - PAVEMENT - 0.5, 0, PAVEMENT_LEVEL)
            parts.append(_flat(pavement, look.paving, Texture.PAVING))
        # Of the streets with one lane each way, all or none are marked.
        if not lane.in_junction and (look.marks_side_streets or lane.left != NONE or lane.right != NONE):
            parts += _lane_lines(lane, line, look)
            if any(graph.lanes[successor].in_junction for successor in lane.successors):
                parts += _stop_line_and_crossing(line[::-1] if driven.keeps_left else line, edge)
    return np.concatenate(parts)


def _simplified(lane: Lane) -> Float[np.ndarray, "point 3"]:
    """The centre line, with as few points as its bends allow."""
    dense = resample(lane.points, 1.0)
    bend = np.abs(wrap(np.diff(headings(dense)))).sum()
    return resample(dense, float(np.clip(0.22 * len(dense) / (bend + 1e-6), 2, 10)))


def _lane_lines(lane: Lane, line: np.ndarray, look: Look) -> list[Mesh]:
    edge = lane.width / 2
    parts = []
    if lane.left == NONE:
        parts.append(quads(_ribbon(line, edge - 0.22, edge - 0.06, PAINT_LEVEL), look.centre_line))
    else:
        parts.append(quads(_ribbon(resample(lane.points, 3.0), edge - 0.09, edge + 0.09, PAINT_LEVEL)[::2], WHITE))
    if lane.right == NONE:
        parts.append(quads(_ribbon(line, -edge, -edge + 0.14, PAINT_LEVEL), WHITE))
    return parts


def _stop_line_and_crossing(line: Float[np.ndarray, "point 3"], edge: float) -> list[Mesh]:
    forward = (line[-1] - line[-2]) / np.linalg.norm(line[-1] - line[-2])
    stop_line = line[-1] + np.outer((-1.2, -0.7), forward)
    crossing = line[-1] + np.outer((0.3, 3.0), forward)
    stripes = (
        _ribbon(crossing, -0.28, 0.28, PAINT_LEVEL)
        + np.outer((-2, 0, 2), leftward(headings(crossing))[0] * edge / 3)[:, None]
    )
    return [quads(np.concatenate([_ribbon(stop_line, -edge, edge, PAINT_LEVEL), stripes]), WHITE)]


def _ribbon(line: Float[np.ndarray, "point 3"], right: float, left: float, level: float) -> np.ndarray:
    across = leftward(headings(line))
    raised = line + np.array([0, 0, level])
    # Ends reach a little further, to close the wedges between neighbouring lanes' ribbons.
    if left - right > 3:
        for end, reach in ((0, -0.4), (-1, 0.4)):
            raised[end, :2] += reach * across[end, 1], -reach * across[end, 0]
    return between(raised + right * across, raised + left * across)


def _flat(corners: np.ndarray, tint: ArrayLike, texture: Texture, gloss: float = 0.0) -> Mesh:
    corners = corners.reshape(-1, 4, 3)
    return quads(corners, tint, texture, uv=corners[..., :2] / 8, gloss=gloss)
