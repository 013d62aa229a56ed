"""Functions of s, the distance along a road: its reference line, and piecewise cubics such as widths and heights.

Points in the plane are complex numbers, so that turning one is a product.
"""

from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element

import numpy as np
from jaxtyping import Complex, Float
from numpy.polynomial import Polynomial
from scipy.integrate import cumulative_trapezoid

from codrive.pipeline.simulate.opendrive.document import BadMap, choice_of, number_of

TABLE_STEP = 0.05  # metres, for curves that have no closed form in s
LONGEST_TABLE = 100_000
ANNOTATIONS = ("userData", "dataQuality")

type Stations = Float[np.ndarray, " station"]
type PlacesAndHeadings = tuple[Complex[np.ndarray, " station"], Float[np.ndarray, " station"]]
type Curve = Callable[[Stations], PlacesAndHeadings]  # from the origin along x, by the distance from there


class Cubics:
    """Records of a + b ds + c ds² + d ds³, each valid from its start until the next one's."""

    def __init__(self, records: Iterable[Element], start_attribute: str) -> None:
        rows = [[number_of(record, name) for name in (start_attribute, "a", "b", "c", "d")] for record in records]
        rows.sort(key=lambda row: row[0])
        self.table = np.array(rows).reshape(-1, 5)

    def __call__(self, s: Stations) -> Stations:
        """Zero before the first record."""
        if not len(self.table):
            return np.zeros_like(s)
        # Writers round, so a first record may start a hair after its road or lane does.
        record = np.searchsorted(self.table[:, 0], s + 1e-6, side="right") - 1
        start, a, b, c, d = self.table[record].T
        ds = s - start
        return np.asarray(np.where(record >= 0, a + ds * (b + ds * (c + ds * d)), 0.0))


def reference_line(geometries: list[Element], s: Stations) -> PlacesAndHeadings:
    """At stations in rising order."""
    geometries = [geometry for geometry in geometries if number_of(geometry, "length") > 0]
    if not geometries:
        raise BadMap("its <planView> has no <geometry>.")
    geometries.sort(key=lambda geometry: number_of(geometry, "s"))
    starts = [number_of(geometry, "s") for geometry in geometries]
    places = []
    headings = []
    for geometry, start, stations in zip(geometries, starts, np.split(s, np.searchsorted(s, starts[1:])), strict=True):
        if len(stations):
            place, heading = _curve(geometry)(stations - start)
            origin = complex(number_of(geometry, "x"), number_of(geometry, "y"))
            turn = number_of(geometry, "hdg")
            places.append(origin + place * np.exp(1j * turn))
            headings.append(heading + turn)
    return np.concatenate(places), np.concatenate(headings)


def _curve(geometry: Element) -> Curve:
    shapes = [child for child in geometry if child.tag not in ANNOTATIONS]
    if len(shapes) != 1 or shapes[0].tag not in CURVES:
        found = ", ".join(f"<{shape.tag}>" for shape in shapes[:3]) or "nothing"
        raise BadMap(f"a <geometry> holds {found}. It needs one of {', '.join(CURVES)}.")
    return CURVES[shapes[0].tag](shapes[0], number_of(geometry, "length"))


def _line(shape: Element, length: float) -> Curve:
    return lambda s: (s + 0j, np.zeros_like(s))


def _arc(shape: Element, length: float) -> Curve:
    curvature = number_of(shape, "curvature")

    def at(s: Stations) -> PlacesAndHeadings:
        heading = curvature * s
        chord = s * np.sinc(heading / (2 * np.pi))  # exact as the curvature goes to zero
        return chord * np.exp(0.5j * heading), heading

    return at


def _spiral(shape: Element, length: float) -> Curve:
    first = number_of(shape, "curvStart")
    last = number_of(shape, "curvEnd")
    heading_at = Polynomial([0, first, (last - first) / length / 2])
    # Fresnel's integrals lose all precision when the two curvatures are nearly equal; a sum does not.
    along = _table(length, length)
    places = cumulative_trapezoid(np.exp(1j * heading_at(along)), along, initial=0)
    return lambda s: (np.interp(s, along, places), heading_at(s))


def _poly3(shape: Element, length: float) -> Curve:
    """v(u), where u ends wherever the curve has reached its length."""
    curve = Polynomial([0, 1]) + 1j * Polynomial([number_of(shape, name) for name in "abcd"])
    u = _table(length, length)
    return _by_distance(curve, u, _distances(curve, u))


def _param_poly3(shape: Element, length: float) -> Curve:
    curve = Polynomial([complex(number_of(shape, f"{name}U"), number_of(shape, f"{name}V")) for name in "abcd"])
    normalized = choice_of(shape, "pRange", ("normalized", "arcLength"), "normalized") == "normalized"
    p = _table(1.0 if normalized else length, length)
    distances = _distances(curve, p)
    if not abs(distances[-1] - length) < 1 + 0.2 * length:
        raise BadMap(f"a <paramPoly3> is {distances[-1]:.1f} m long, but claims {length:.1f} m. Check its pRange.")
    # Stretched to the stated length, the curve ends where the next one starts.
    return _by_distance(curve, p, distances * length / distances[-1])


def _table(end: float, metres: float) -> Stations:
    return np.linspace(0, end, int(min(metres / TABLE_STEP, LONGEST_TABLE)) + 2)


def _distances(curve: Polynomial, parameters: Stations) -> Stations:
    return np.asarray(cumulative_trapezoid(np.abs(curve.deriv()(parameters)), parameters, initial=0))


def _by_distance(curve: Polynomial, parameters: Stations, distances: Stations) -> Curve:
    def at(s: Stations) -> PlacesAndHeadings:
        parameter = np.interp(s, distances, parameters)
        # A curve may start or end at rest, where it has no tangent.
        inside = np.clip(parameter, 1e-6, parameters[-1] - 1e-6)
        return curve(parameter), np.angle(curve.deriv()(inside))

    return at


CURVES: dict[str, Callable[[Element, float], Curve]] = {
    "line": _line,
    "arc": _arc,
    "spiral": _spiral,
    "poly3": _poly3,
    "paramPoly3": _param_poly3,
}
