"""Low-polygon pedestrians and cyclists: x forward, y left, z up, standing on the origin."""

import numpy as np

from codrive.models.paints import Colour
from codrive.pipeline.simulate.builtin.cars import TYRE, contact_shadow
from codrive.pipeline.simulate.builtin.mesh import Mesh, limb, quads, ring

SKIN = (205, 160, 130)
HAIR = (60, 45, 35)
TROUSERS = (45, 50, 70)
WHEEL_RADIUS = 0.35


def pedestrian_mesh(shirt: Colour, stride: float) -> Mesh:
    """`stride` runs from -1 to 1 as the left foot swings from behind to ahead."""
    parts = [contact_shadow(0.5, 0.55), limb((0, 0, 0.85), (0, 0, 1.48), 0.3, 0.46, shirt), *_head(0, 1.48)]
    for side in (-1, 1):
        swing = side * stride
        parts.append(limb((0.25 * swing, 0.11 * side, 0), (0, 0.11 * side, 0.88), 0.2, 0.2, TROUSERS))
        parts.append(limb((-0.2 * swing, 0.27 * side, 0.82), (0, 0.27 * side, 1.45), 0.12, 0.11, shirt))
    return np.concatenate(parts)


def cyclist_mesh(shirt: Colour, stride: float) -> Mesh:
    parts = [contact_shadow(1.6, 0.35), limb((-0.25, 0, 0.92), (0.08, 0, 1.48), 0.32, 0.46, shirt), *_head(0.13, 1.48)]
    for axle in (-0.55, 0.55):
        rim = ring(8, WHEEL_RADIUS, 0)[:8, [0, 2, 1]] + [axle, 0, WHEEL_RADIUS]
        spokes = np.array([rim[[0, 1, 2, 3]], rim[[0, 3, 4, 7]], rim[[4, 5, 6, 7]]])
        parts += [quads(spokes, TYRE), quads(spokes[:, ::-1], TYRE)]
        parts.append(limb((axle, 0, 0), (0.7 * axle, 0, 0.95), 0.08, 0.09, TYRE))
    for side in (-1, 1):
        pedal = (0.12 * side * stride, 0.16 * side, 0.32 + 0.12 * side * stride)
        parts.append(limb(pedal, (-0.2, 0.13 * side, 0.95), 0.2, 0.17, TROUSERS))
        parts.append(limb((0.42, 0.26 * side, 1.0), (0.08, 0.25 * side, 1.42), 0.12, 0.1, shirt))
    return np.concatenate(parts)


def _head(forward: float, neck: float) -> list[Mesh]:
    brow = (forward, 0, neck + 0.18)
    return [limb((forward, 0, neck), brow, 0.2, 0.19, SKIN), limb(brow, (forward, 0, neck + 0.27), 0.21, 0.2, HAIR)]
