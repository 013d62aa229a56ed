"""Buildings, trees and poles along the roads of any lane graph."""

from functools import cache

import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.projection import level_transform
from codrive.pipeline.simulate.builtin.looks import Look
from codrive.pipeline.simulate.builtin.mesh import Mesh, between, lathe, limb, placed, quads
from codrive.pipeline.simulate.builtin.roads import ground_level
from codrive.pipeline.simulate.builtin.textures import BAYS, FACADES, Texture
from codrive.pipeline.simulate.lanes import NONE, PAVEMENT, Lane, LaneGraph, headings, leftward, resample
from codrive.pipeline.simulate.rig import transform

STOREY = 3.2
BAY = 3.4
UP = np.array([0.0, 0.0, 1.0])


def scenery_mesh(graph: LaneGraph, look: Look, random: np.random.Generator) -> Mesh:
    parts = []
    ground = ground_level(graph)
    for lane in map(Lane.with_kerb_on_right, graph.lanes):
        if lane.right != NONE or (lane.in_junction and _bends(lane.points)):
            continue
        if lane.points[:, 2].max() > ground + 1:  # nothing stands beside a bridge
            continue
        line = resample(lane.points, 1.0)
        heading = headings(line)
        kerb = line - leftward(heading) * (lane.width / 2 + graph.parking + 0.5)
        # Local frames: x along the road, y toward it.
        frames = level_transform(np.column_stack([kerb, heading]))
        start = 0
        while start + 8 <= len(line):
            length = min(int(random.integers(10, 22)), len(line) - start)
            world_from_plot = frames[start + length // 2]
            setback = PAVEMENT + random.uniform(0.3, 1.5)
            depth = random.uniform(9, 14)
            has_garden = look.garden_share > 0 and random.random() < look.garden_share
            frontage = length - random.uniform(1, 4) if has_garden else length
            if has_garden:
                setback += random.uniform(1.5, 5)
                border = np.array([(-length / 2, -PAVEMENT, 0), (length / 2, -PAVEMENT, 0)])
                if _off_the_road(graph, border, world_from_plot, margin=2.0):
                    parts.append(placed(_garden(length, look, random), world_from_plot))
            plot = np.array(
                [(x * frontage / 2, -setback - y * depth, 0) for x, y in ((-1, 1), (1, 1), (1, 0), (-1, 0), (-1, 1))]
            )
            if _off_the_road(graph, resample(plot, 2.0), world_from_plot, margin=2.0):
                built = random.random() < look.built_share
                parts.append(
                    placed(
                        _building(plot, not has_garden, look, random)
                        if built
                        else _tree(-setback - 3, 1.6, look, random),
                        world_from_plot,
                    )
                )
            start += length
        for place in range(int(random.integers(3, 10)), len(line), look.tree_spacing):
            if _off_the_road(graph, np.array([[0, -1.2, 0]]), frames[place], margin=1.0):
                parts.append(
                    placed(_tree(-1.3, 1.0, look, random) if random.random() < 0.55 else _pole(), frames[place])
                )
    return np.concatenate(parts) if parts else np.empty((0, 3, 13), np.float32)


def _bends(line: Float[np.ndarray, "point 3"]) -> bool:
    return bool(np.ptp(np.unwrap(headings(line))) > 0.6)


def _off_the_road(graph: LaneGraph, points: np.ndarray, world_from_local: np.ndarray, margin: float) -> bool:
    distance, nearest = graph.tree.query((points @ world_from_local[:3, :3].T + world_from_local[:3, 3])[:, :2])
    return bool((distance > graph.width[nearest] / 2 + graph.parking + margin).all())


def _building(plot: Float[np.ndarray, "5 3"], has_shops: bool, look: Look, random: np.random.Generator) -> Mesh:
    storeys = int(random.integers(*look.storeys, endpoint=True))
    tint = np.array(look.walls[random.integers(len(look.walls))]) * random.uniform(0.9, 1.05)
    bays = np.round(np.linalg.norm(np.diff(plot, axis=0), axis=1) / BAY)[:, None] / BAYS
    across = bays * np.array([0, 1, 1, 0]) + random.integers(BAYS) / BAYS

    def walls(lowest: int, highest: int, texture: int) -> Mesh:
        up = (np.array([lowest, lowest, highest, highest]) + random.integers(BAYS)) / BAYS
        corners = between(plot + UP * (lowest * STOREY - 0.1), plot + UP * (highest * STOREY - 0.1))
        return quads(corners, tint, texture, uv=np.stack(np.broadcast_arrays(across, up), axis=-1))

    eaves = plot + UP * (storeys * STOREY - 0.1)
    if look.pitched_roofs:
        ridge = eaves[:4].mean(axis=0) + (eaves - eaves[:4].mean(axis=0)) * [0.7, 0, 0] + UP * 3.5
        roof = quads(between(eaves, ridge), (150, 76, 56))
    else:
        roof = quads(np.array([*between(eaves, eaves + UP * 0.6), eaves[:4]]), tint * 0.7)
    ground_floor = walls(0, 1, Texture.SHOPS if has_shops else Texture.FACADE)
    return np.concatenate([ground_floor, walls(1, storeys, Texture.FACADE + int(random.integers(FACADES))), roof])


def _garden(length: float, look: Look, random: np.random.Generator) -> Mesh:
    """A hedge or a wall along the pavement, and perhaps a bush behind it."""
    foot = np.array([0, -PAVEMENT - 0.3, -0.1])
    if random.random() < 0.65:
        green = np.array(look.leaves) * random.uniform(0.7, 1.2, 3)
        parts = [limb(foot, foot + UP * random.uniform(1.1, 2.6), length - 1.5, 0.9, green, Texture.LEAVES)]
    else:
        stone = np.array(look.walls[random.integers(len(look.walls))]) * 0.8
        parts = [limb(foot, foot + UP * random.uniform(0.8, 1.9), length - 1.5, 0.3, stone, Texture.PAVING)]
    if random.random() < 0.6:
        bush = _tree(-PAVEMENT - 1.5, random.uniform(1, 2), look, random)
        bush[..., :3] += [random.uniform(-0.5, 0.5) * length, 0, random.uniform(-2.2, 0)]
        parts.append(bush)
    return np.concatenate(parts)


def _tree(toward_road: float, scale: float, look: Look, random: np.random.Generator) -> Mesh:
    radius = scale * random.uniform(1.2, 1.8)
    foot = random.uniform(2.3, 3.0)
    profile = [
        (0, foot),
        (0.85 * radius, foot + 0.4 * radius),
        (radius, foot + 1.3 * radius),
        (0.25 * radius, foot + 2.2 * radius),
    ]
    crown = lathe(6, profile, np.array(look.leaves) * random.uniform(0.8, 1.2, 3), Texture.LEAVES)
    tree = np.concatenate([lathe(4, [(0.2, -0.1), (0.15, foot + 0.3)], (92, 70, 50)), crown])
    tree[..., 1] += toward_road
    return tree


@cache
def _pole() -> Mesh:
    mast = lathe(3, [(0.12, -0.1), (0.08, 6.5)], (84, 88, 92))
    arm = placed(
        lathe(3, [(0.06, 0), (0.08, 1.5), (0.22, 2.2)], (120, 124, 128)),
        transform(np.array(-np.pi / 2), np.array(1.35), UP * 6.4),
    )
    pole = np.concatenate([mast, arm])
    pole[..., 1] -= 0.8
    return pole
