"""Which lanes cars drive in, and which way."""

from xml.etree.ElementTree import Element

from codrive.pipeline.simulate.opendrive.document import BadMap, choice_of

ALONG = 1  # the way in which s grows
AGAINST = -1
CAR_LANES = frozenset(
    {"driving", "bidirectional", "entry", "exit", "onramp", "offramp", "connectingramp", "sliplane"}
    | {"mwyentry", "mwyexit"}  # the names of entry and exit before version 1.5
)
ROADRUNNER_WAYS = {"forward": (ALONG,), "backward": (AGAINST,), "bidirectional": (ALONG, AGAINST)}


def default_rule(root: Element) -> str:
    """For roads that state none. Some of CARLA's maps say it once, in the header."""
    marks = root.iterfind("header//*[@code='carla:lane_direction']")
    return "LHT" if any(mark.get("value") == "left" for mark in marks) else "RHT"


def keeps_left(road: Element, default: str) -> bool:
    return choice_of(road, "rule", ("RHT", "LHT"), default) == "LHT"


def driving_ways(lanes: dict[int, Element], left_hand_traffic: bool) -> dict[int, tuple[int, ...]]:
    """By lane id, for those of a section's lanes that routes may follow."""
    ways = {id: _ways(id, lane, left_hand_traffic) for id, lane in lanes.items() if _lane_type(lane) in CAR_LANES}
    one_way: dict[int, tuple[int, ...]] = {id: way for id, way in ways.items() if len(way) == 1}
    # Beside one-way lanes, a lane for both ways is a place to wait before a turn. Alone, it is a narrow road.
    return one_way or ways


def _lane_type(lane: Element) -> str:
    return lane.get("type", "").strip().lower()


def _ways(id: int, lane: Element, left_hand_traffic: bool) -> tuple[int, ...]:
    direction = choice_of(lane, "direction", ("standard", "reversed", "both"), "standard")
    if direction == "both" or _lane_type(lane) == "bidirectional":
        return ALONG, AGAINST
    # Version 1.4 has no `rule`, so RoadRunner marks each lane instead. A map that was turned into a left-hand one
    # by its `rule` still has the old marks.
    marks = {mark.get("travelDir", "") for mark in lane.iter("vectorLane")} & ROADRUNNER_WAYS.keys()
    if len(marks) > 1:
        raise BadMap(f"lane {id} changes its travelDir within a lane section. Start a new section there.")
    if marks and not left_hand_traffic:
        return ROADRUNNER_WAYS[marks.pop()]
    on_the_left = id > 0
    standard = ALONG if on_the_left == left_hand_traffic else AGAINST
    return (-standard if direction == "reversed" else standard,)
