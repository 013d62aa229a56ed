"""Joins the roads' lanes into one graph, through sections, road links and junctions."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from codrive.pipeline.simulate.lanes import NONE, Lane, arc_length
from codrive.pipeline.simulate.opendrive.directions import AGAINST, ALONG
from codrive.pipeline.simulate.opendrive.document import BadMap, lane_id_of, number_of, text_of
from codrive.pipeline.simulate.opendrive.roads import Road

WIDEST_GAP = 2.5  # metres; a link across more is a mistake in the map, and no car follows it
SHORTEST_LANE = 0.05  # metres; routes step over shorter ones, of which exporters leave hundreds
MOST_BRANCHES = 32
LINK_TAGS = {ALONG: "successor", AGAINST: "predecessor"}


class SectionEnd(NamedTuple):
    road: str
    section: int
    way: int  # the way of travel that leaves the section here


class LaneKey(NamedTuple):
    road: str
    section: int
    id: int
    way: int


type Joint = tuple[SectionEnd, int, SectionEnd, int]  # two ends that meet, each with a lane's id


def link_lanes(roads: dict[str, Road], junctions: list[Element]) -> list[Lane]:
    points = {
        LaneKey(name, section, id, way): line.points[::way]
        for name, road in roads.items()
        for section, lines in enumerate(road.lines)
        for id, line in lines.items()
        for way in line.ways
    }
    # A map may state a link from either end, or from both.
    successors: dict[LaneKey, set[LaneKey]] = {key: set() for key in points}
    for first, first_id, second, second_id in (*_lane_joints(roads), *_junction_joints(roads, junctions)):
        for end, id, other_end, other_id in (
            (first, first_id, second, second_id),
            (second, second_id, first, first_id),
        ):
            leaving = LaneKey(end.road, end.section, id, end.way)
            entering = LaneKey(other_end.road, other_end.section, other_id, -other_end.way)
            if leaving in points and entering in points and _meet(points[leaving], points[entering]):
                successors[leaving].add(entering)

    kept = [key for key, line in points.items() if arc_length(line)[-1] >= SHORTEST_LANE]
    if not kept:
        raise BadMap("it has no driving lanes.")
    index = {key: place for place, key in enumerate(kept)}
    return [
        Lane(
            points[key],
            roads[key.road].lines[key.section][key.id].width,
            in_junction=roads[key.road].in_junction,
            successors=_kept_successors(key, successors, index),
            left=index.get(_beside(key, key.way), NONE),
            right=index.get(_beside(key, -key.way), NONE),
            keeps_left=key.id * key.way > 0,
        )
        for key in kept
    ]


def _meet(leaving: np.ndarray, entering: np.ndarray) -> bool:
    turns_back = (leaving[-1] - leaving[-2]) @ (entering[1] - entering[0]) < -1e-3
    return bool(np.linalg.norm(leaving[-1] - entering[0]) < WIDEST_GAP and not turns_back)


def _beside(key: LaneKey, step: int) -> LaneKey:
    """The next lane to the left of the reference line's direction, or with a negative step to its right."""
    id = key.id + step
    return key._replace(id=id if id != 0 else step)  # lane 0 has no width


def _kept_successors(key: LaneKey, successors: dict[LaneKey, set[LaneKey]], index: dict[LaneKey, int]) -> list[int]:
    reached = set(successors[key])
    to_pass = [lane for lane in reached if lane not in index]
    while to_pass:
        beyond = successors[to_pass.pop()] - reached
        reached |= beyond
        to_pass += [lane for lane in beyond if lane not in index]
    found = sorted(index[lane] for lane in reached if lane in index)
    if len(found) > MOST_BRANCHES:
        raise BadMap(f"road {key.road}: lane {key.id} leads into more than {MOST_BRANCHES} others.")
    return found


def _lane_joints(roads: dict[str, Road]) -> Iterator[Joint]:
    for name, road in roads.items():
        for section, lines in enumerate(road.lines):
            for (id, line), (way, tag) in product(lines.items(), LINK_TAGS.items()):
                end = SectionEnd(name, section, way)
                ids = [lane_id_of(link) for link in line.element.iterfind(f"link/{tag}")]
                beyond = section + way
                if 0 <= beyond < len(road.lines):
                    other_ends = [SectionEnd(name, beyond, -way)]
                    # The section may have ended for the other side of the road, or for a branch.
                    if id in road.lines[beyond] and road.lines[beyond][id].element is line.element:
                        ids = [id]
                else:
                    other_ends = _linked_ends(roads, road.element.find(f"link/{tag}"))
                for other_end, other_id in product(other_ends, ids):
                    yield end, id, other_end, other_id


def _linked_ends(roads: dict[str, Road], link: Element | None) -> list[SectionEnd]:
    """A link to a road that is not in the file is a dead end, as at the edge of an excerpt."""
    if link is None or link.get("elementType", "road") != "road":
        return []
    name = text_of(link, "elementId")
    if name in roads and "elementS" in link.attrib:
        return _ends_at(name, roads[name], number_of(link, "elementS"))
    return _road_ends(roads, name, link.get("contactPoint"))


def _ends_at(name: str, road: Road, s: float) -> list[SectionEnd]:
    return [
        SectionEnd(name, place, way)
        for place, section in enumerate(road.sections)
        for way, station in ((AGAINST, section.start), (ALONG, section.end))
        if abs(station - s) < 1e-3
    ]


def _road_ends(roads: dict[str, Road], name: str, contact_point: str | None) -> list[SectionEnd]:
    """Both ends where the map does not say which: only one of them will be near enough."""
    if name not in roads:
        return []
    ends = {"start": SectionEnd(name, 0, AGAINST), "end": SectionEnd(name, len(roads[name].sections) - 1, ALONG)}
    return [ends[contact_point]] if contact_point in ends else list(ends.values())


def _junction_joints(roads: dict[str, Road], junctions: list[Element]) -> Iterator[Joint]:
    for junction in junctions:
        for connection in junction.iterfind("connection"):
            incoming = connection.get("incomingRoad", "").strip()
            # A direct junction has no connecting roads: it names the road beyond.
            onward = connection.get("connectingRoad", connection.get("linkedRoad", "")).strip()
            if incoming not in roads or onward not in roads:
                continue
            incoming_ends = _road_ends(roads, incoming, None)
            for link in roads[onward].element.iterfind("link/*[@elementS]"):
                incoming_ends += [end for end in _linked_ends(roads, link) if end.road == incoming]
            onward_ends = _road_ends(roads, onward, connection.get("contactPoint"))
            for link, end, other_end in product(connection.iterfind("laneLink"), incoming_ends, onward_ends):
                yield end, lane_id_of(link, "from"), other_end, lane_id_of(link, "to")
