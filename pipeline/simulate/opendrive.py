"""The lane graph of any OpenDRIVE map, read with CARLA's client. No server is needed."""

from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_within
from codrive.pipeline.simulate.lanes import NONE, Lane, LaneGraph

if TYPE_CHECKING:
    import carla

STEP = 0.5  # metres along the road's reference line
LARGEST_FILE = 200  # MB
LONGEST_ROADS = 2_000_000  # metres in all
Key = tuple[int, int, int]


def require_carla() -> None:
    try:
        import carla  # noqa: F401
    except ImportError as error:
        raise UserError(
            "this needs CARLA's client, which exists for x86-64 Linux: pip install carla==0.9.16"
        ) from error


def read_opendrive(path: Path) -> LaneGraph:
    require_carla()
    import carla

    require_within(path, LARGEST_FILE, UserError)
    # The client's own parser gives no reasons, and ends the process on some mistakes.
    try:
        root = ElementTree.parse(path).getroot()
        length = sum(float(road.attrib["length"]) for road in root.iterfind("road"))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise UserError(f"{path} is not an OpenDRIVE file: {error}") from error
    if root.tag != "OpenDRIVE" or not 0 < length <= LONGEST_ROADS:
        raise UserError(f"{path} must be an OpenDRIVE file with roads, up to {LONGEST_ROADS // 1000} km of them.")
    return lane_graph(carla.Map(path.stem, ElementTree.tostring(root, encoding="unicode")))


def lane_graph(town: "carla.Map") -> LaneGraph:
    """In OpenDRIVE's right-handed frame, of which CARLA's is the mirror image."""
    starts = {_key(start): start for start, _ in town.get_topology()}
    for waypoint in town.generate_waypoints(2.0):  # the topology leaves out some lanes that lead nowhere
        if _key(waypoint) not in starts:
            starts[_key(waypoint)] = _trace(waypoint, backward=True)[0][-1]
    if not starts:
        raise UserError(f"the map {town.name} has no driving lanes.")
    keys = sorted(starts)
    traced = [
        (inside, [_key(waypoint) for waypoint in after if _key(waypoint) in starts])
        for inside, after in (_trace(starts[key]) for key in keys)
    ]
    index = {key: place for place, key in enumerate(keys)}

    def neighbour(own: "carla.Waypoint", other: "carla.Waypoint | None") -> int:
        same_way = other is not None and other.lane_id * own.lane_id > 0
        return index.get(_key(other), NONE) if other is not None and same_way else NONE

    lanes = []
    for inside, successors in traced:
        points = [_position(waypoint) for waypoint in inside]
        # End where the next lane starts, unless the map has a gap there.
        joined = [key for key in successors if np.linalg.norm(_position(starts[key]) - points[-1]) < 4 * STEP + 0.5]
        last = _position(starts[joined[0]]) if joined else points[-1]
        if np.linalg.norm(last - points[-1]) < 0.05:
            forward = inside[-1].transform.get_forward_vector()
            last = points[-1] + 0.05 * np.array([forward.x, -forward.y, 0])
        middle = inside[len(inside) // 2]
        sides = neighbour(middle, middle.get_left_lane()), neighbour(middle, middle.get_right_lane())
        lanes.append(
            Lane(
                np.array([*points, last]),
                middle.lane_width,
                middle.is_junction,
                sorted({index[key] for key in joined}),
                *sides,
            )
        )
    return LaneGraph(lanes)


def _trace(start: "carla.Waypoint", backward: bool = False) -> tuple[list["carla.Waypoint"], list["carla.Waypoint"]]:
    """A lane's waypoints, and the first ones beyond it. `next_until_lane_end` is known to crash."""
    inside = [start]
    while True:
        here = inside[-1]
        ahead = here.previous(STEP) if backward else here.next(STEP)
        # A lane that is a ring leads to its own start.
        if len(ahead) != 1 or _key(ahead[0]) != _key(here) or abs(ahead[0].s - start.s) <= abs(here.s - start.s):
            return inside, ahead
        inside.append(ahead[0])


def _key(waypoint: "carla.Waypoint") -> Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _position(waypoint: "carla.Waypoint") -> np.ndarray:
    location = waypoint.transform.location
    return np.array([location.x, -location.y, location.z])
