"""Each road's sections, and the centre lines of the lanes that cars drive in."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
from jaxtyping import Float

from codrive.pipeline.simulate.opendrive.curves import Cubics, Stations, reference_line
from codrive.pipeline.simulate.opendrive.directions import default_rule, driving_ways, keeps_left
from codrive.pipeline.simulate.opendrive.document import BadMap, lane_id_of, number_of, text_of

STEP = 0.5  # metres along the reference line between a lane's points, at most
LONGEST_ROADS = 2_000_000  # metres in all
LONGEST_LANES = 20_000_000  # metres in all, of every type
WIDEST_JUMP = 25.0  # metres between two points of a lane; more is a broken outline
LEFT = 1
RIGHT = -1


@dataclass(frozen=True)
class LaneLine:
    """One lane within one section, in the order of s."""

    element: Element
    ways: tuple[int, ...]
    points: Float[np.ndarray, "point 3"]
    width: float


@dataclass(frozen=True)
class RoadSection:
    """A stretch of road within which no lane begins, ends or branches."""

    start: float
    end: float
    # For each side, the <laneSection> that holds. It may have begun before `start`.
    sides: dict[int, Element]

    def lanes(self, side: int) -> dict[int, Element]:
        """By id, from the centre outward."""
        elements = self.sides[side].findall("left/lane" if side == LEFT else "right/lane")
        lanes = {lane_id_of(lane): lane for lane in elements}
        if len(lanes) < len(elements) or any(id * side <= 0 for id in lanes):
            raise BadMap("lane ids must differ, and be positive on the left and negative on the right.")
        return {id: lanes[id] for id in sorted(lanes, key=abs)}


@dataclass(frozen=True)
class Road:
    element: Element
    sections: list[RoadSection]
    lines: list[dict[int, LaneLine]]  # for each section, by lane id

    @property
    def in_junction(self) -> bool:
        return self.element.get("junction", "").strip() not in ("", "-1")


def read_roads(root: Element) -> dict[str, Road]:
    """By id, in the order of the file."""
    elements = {text_of(road, "id"): road for road in root.iterfind("road")}
    if len(elements) < len(root.findall("road")):
        ids = [text_of(road, "id") for road in root.iterfind("road") if elements[text_of(road, "id")] is not road]
        raise BadMap(f"two roads have the id {ids[0]}. Give each its own.")
    if not 0 < sum(abs(number_of(road, "length")) for road in elements.values()) <= LONGEST_ROADS:
        raise BadMap(f"it must be an OpenDRIVE file with roads, up to {LONGEST_ROADS // 1000:,} km of them.")

    # In a virtual junction a road branches off in the middle of another.
    branch_points = defaultdict(list)
    for link in root.iterfind("road/link/*[@elementS]"):
        branch_points[text_of(link, "elementId")].append(number_of(link, "elementS"))

    rule = default_rule(root)
    roads = {}
    lane_metres = 0.0
    for id, element in elements.items():
        try:
            sections = _sections(element, branch_points[id])
            lane_metres += sum(_lane_metres(section) for section in sections)
            if lane_metres > LONGEST_LANES:
                raise BadMap(f"the map passes the limit of {LONGEST_LANES // 1000:,} km of lanes.")
            roads[id] = Road(element, sections, _lines(element, sections, keeps_left(element, rule)))
        except BadMap as error:
            raise BadMap(f"road {id}: {error}") from error
    return roads


def _lane_metres(section: RoadSection) -> float:
    """However short a lane is, it takes as long to read as some metres of a long one."""
    return max(section.end - section.start, 20) * (len(section.lanes(LEFT)) + len(section.lanes(RIGHT)))


def _lane_layer(road: Element) -> Element:
    """Version 1.9 may add a temporary layer, for road works."""
    for layer in road.iterfind("lanes"):
        if layer.get("layer", "permanent") == "permanent" and layer.find("laneSection") is not None:
            return layer
    raise BadMap("it has no <laneSection>.")


def _sections(road: Element, branch_points: list[float]) -> list[RoadSection]:
    length = number_of(road, "length")
    if length < 0:
        raise BadMap("its length is negative.")
    changes: list[tuple[float, Element | None]] = [
        (float(np.clip(number_of(element, "s"), 0, length)), element)
        for element in _lane_layer(road).iterfind("laneSection")
    ]
    stated = {s for s, _ in changes}
    first = min(stated)
    changes += [(s, None) for s in set(branch_points) - stated if first < s < length]
    changes.sort(key=lambda change: change[0])

    sections = []
    sides: dict[int, Element] = {}
    ends = [*(s for s, _ in changes[1:]), length]
    for (start, element), end in zip(changes, ends, strict=True):
        if element is not None:
            one_side = element.get("singleSide", "").strip().lower() in ("true", "1")
            for side, tag in ((LEFT, "left"), (RIGHT, "right")):
                if not one_side or element.find(f"{tag}/lane") is not None or side not in sides:
                    sides[side] = element
        sections.append(RoadSection(start, end, dict(sides)))
    return sections


def _lines(road: Element, sections: list[RoadSection], left_hand_traffic: bool) -> list[dict[int, LaneLine]]:
    ways = [driving_ways(section.lanes(LEFT) | section.lanes(RIGHT), left_hand_traffic) for section in sections]
    if not any(ways):
        return [{} for _ in sections]

    stations = [_stations(section) for section in sections]
    s = np.concatenate(stations)
    places, headings = reference_line(road.findall("planView/geometry"), s)
    roll = Cubics(road.iterfind("lateralProfile/superelevation"), "s")(s)
    heights = Cubics(road.iterfind("elevationProfile/elevation"), "s")(s)
    origins = np.stack([places.real, places.imag, heights], axis=-1)
    leftward = np.stack([-np.sin(headings) * np.cos(roll), np.cos(headings) * np.cos(roll), np.sin(roll)], axis=-1)
    offsets = Cubics(_lane_layer(road).iterfind("laneOffset"), "s")(s)

    lines = []
    first = 0
    for section, section_ways, section_s in zip(sections, ways, stations, strict=True):
        rows = slice(first, first + len(section_s))
        first = rows.stop
        by_id = {}
        for id, lane, inner, outer in _outlines(section, section_s, offsets[rows], set(section_ways)):
            points = origins[rows] + leftward[rows] * (inner + outer)[:, None] / 2
            if not (np.abs(np.diff(points, axis=0)) < WIDEST_JUMP).all() or not np.abs(points).max() < 1e8:
                raise BadMap(f"lane {id} is torn apart after s={section.start:g}. Check its geometry and widths.")
            widths = np.abs(outer - inner)
            is_placeholder = widths.max() < 0.01 and section.end - section.start > STEP
            if not is_placeholder:
                by_id[id] = LaneLine(lane, section_ways[id], points, float(widths[len(widths) // 2]))
        lines.append(by_id)
    return lines


def _stations(section: RoadSection) -> Stations:
    count = int(np.ceil((section.end - section.start) / STEP)) + 1
    # The last point stays short of the end, where the next section's offset and geometry already hold.
    return np.linspace(section.start, max(section.start, section.end - 1e-5), max(count, 2))


def _outlines(
    section: RoadSection, s: Stations, offset: Stations, wanted: set[int]
) -> Iterator[tuple[int, Element, Stations, Stations]]:
    """Each wanted lane, with how far its inner and outer edges lie to the left of the reference line."""
    for side in (LEFT, RIGHT):
        outermost = max((id * side for id in wanted), default=0)
        ds = s - number_of(section.sides[side], "s")
        inner = offset
        for id, lane in section.lanes(side).items():
            if abs(id) > outermost:
                break
            if lane.find("width") is not None:  # it wins over a border, as the standard says
                outer = inner + side * Cubics(lane.iterfind("width"), "sOffset")(np.maximum(ds, 0))
            elif lane.find("border") is not None:
                outer = _border(id, lane, ds, inner, offset)
            elif id in wanted:
                raise BadMap(f"lane {id} has neither a <width> nor a <border>.")
            else:
                outer = inner
            if id in wanted:
                yield id, lane, inner, outer
            inner = outer


def _border(id: int, lane: Element, ds: Stations, inner: Stations, offset: Stations) -> Stations:
    if np.abs(offset).max() > 1e-3:
        raise BadMap("it has both <border> and <laneOffset>, which writers combine in different ways. Use <width>.")
    border = Cubics(lane.iterfind("border"), "sOffset")(np.maximum(ds, 0))
    # The standard wants a signed position. On the right a positive one can only be meant as a distance.
    if id < 0 and border.min() >= 0:
        border = -border
    if (np.sign(id) * (border - inner)).min() < -0.05:
        raise BadMap(f"the <border> of lane {id} lies inside its inner neighbour.")
    return border
