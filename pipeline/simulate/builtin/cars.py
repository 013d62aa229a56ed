"""Low-polygon cars: x forward, y left, z up, standing on the origin."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from codrive.models.paints import Colour
from codrive.pipeline.simulate.builtin.mesh import Mesh, between, cross, lathe, limb, placed, quads
from codrive.pipeline.simulate.scenario import SIZES, TRUCK

GLASS = (38, 48, 60)
TYRE = (22, 22, 24)
HUB = (170, 172, 175)
CLEARANCE = 0.25
CAB_HEIGHT = 2.6  # of a truck, whose load stands higher
WHEEL_RADIUS = 0.35


@dataclass(frozen=True)
class Body:
    waist: float
    cabin: tuple[float, float, float, float]  # x of the rear window's foot and top, then the windscreen's top and foot


BODIES = {
    "sedan": Body(0.92, (-1.6, -0.95, 0.35, 1.1)),
    "hatchback": Body(0.95, (-1.95, -1.5, 0.3, 1.05)),
    "van": Body(1.2, (-2.4, -2.3, 1.05, 1.75)),
    "pickup": Body(1.1, (-0.6, -0.45, 0.8, 1.4)),
    TRUCK: Body(1.4, (1.8, 1.85, 3.2, 3.45)),
}


def car_mesh(kind: str, paint: Colour) -> Mesh:
    body = BODIES[kind]
    length, width, height = SIZES[kind]
    nose = length / 2
    side = width / 2
    shoulder = body.waist - 0.14
    hull = np.array(
        [
            _outline(-nose, nose, side, CLEARANCE),
            _outline(-nose, nose, side, shoulder),
            _outline(-nose + 0.06, nose - 0.3, side - 0.05, body.waist),
        ]
    )
    foot = _outline(body.cabin[0], body.cabin[3], side - 0.05, body.waist)
    roof = _outline(body.cabin[1], body.cabin[2], side - 0.22, CAB_HEIGHT if kind == TRUCK else height)
    cabin = between(foot, roof)
    parts = [
        quads(between(hull[:-1], hull[1:]), paint, gloss=0.15),
        quads(np.array([hull[-1, :4], roof[:4], *cabin]), paint, gloss=0.15),
        contact_shadow(length + 0.2, width + 0.2),
        *(_panel(face, 0.07, 0.93, 0.08, 0.88, GLASS) for face in cabin),
    ]
    _, front, _, back = between(hull[0], hull[1])
    for face, lamp in ((front, (255, 250, 225)), (back, (235, 25, 20))):
        parts += [_panel(face, left, left + 0.22, 0.62, 0.92, lamp) for left in (0.03, 0.75)]
        parts += [_panel(face, 0, 1, 0, 0.22, TYRE), _panel(face, 0.38, 0.62, 0.3, 0.52, (225, 225, 215))]
    parts.append(_panel(front, 0.3, 0.7, 0.6, 0.9, TYRE))

    if kind == TRUCK:
        middle = (body.cabin[0] - 0.1 - nose) / 2
        parts.append(limb((middle, 0, shoulder), (middle, 0, height), 2 * (middle + nose), width, paint))

    tyre = lathe(8, [(WHEEL_RADIUS, -0.22), (WHEEL_RADIUS, 0.02), (0.2, 0.02)], TYRE)
    wheel = np.concatenate([tyre, lathe(8, [(0.2, 0.02), (0, 0.03)], HUB)])
    for x in (-0.6 * nose, 0.62 * nose):
        for outward in (-1, 1):
            axle = [[1, 0, 0, x], [0, 0, outward, outward * side], [0, -outward, 0, WHEEL_RADIUS], [0, 0, 0, 1]]
            parts.append(placed(wheel, np.array(axle)))
    return np.concatenate(parts)


def contact_shadow(length: float, width: float) -> Mesh:
    return quads(_outline(-length / 2, length / 2, width / 2, 0.07)[:4], (28, 28, 30))


def _outline(back: float, front: float, side: float, height: float) -> np.ndarray:
    return np.array(
        [(x, y, height) for x, y in ((back, -side), (front, -side), (front, side), (back, side), (back, -side))]
    )


def _panel(face: np.ndarray, left: float, right: float, bottom: float, top: float, tint: ArrayLike) -> Mesh:
    """Part of a face, given in shares of its width and height, lifted just off it."""
    u = np.array([left, right, right, left])[:, None]
    v = np.array([bottom, bottom, top, top])[:, None]
    corners = (1 - v) * ((1 - u) * face[0] + u * face[1]) + v * ((1 - u) * face[3] + u * face[2])
    normal = cross(face[1] - face[0], face[3] - face[0])
    return quads(corners + 0.015 * normal / np.linalg.norm(normal), tint, gloss=0.3)
