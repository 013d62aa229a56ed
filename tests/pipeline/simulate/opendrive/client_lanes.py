"""Run with CARLA's Python as `client_lanes.py MAP OUT`: the client's waypoints and links, in OpenDRIVE's frame."""

import sys
from pathlib import Path

import carla
import numpy as np


def pose(waypoint):
    place = waypoint.transform.location
    return place.x, -place.y, place.z, -np.radians(waypoint.transform.rotation.yaw)


town = carla.Map("town", Path(sys.argv[1]).read_text())
# Town03 has a lane of 1.3 mm that leads nowhere, in either direction.
waypoints = [waypoint for waypoint in town.generate_waypoints(0.25) if waypoint.next(0.05) or waypoint.previous(0.05)]
np.savez(
    sys.argv[2],
    poses=[pose(waypoint) for waypoint in waypoints],
    in_junction=[waypoint.is_junction for waypoint in waypoints],
    steps=[(pose(waypoint), pose(ahead)) for waypoint in waypoints[::41] for ahead in waypoint.next(6.0)],
)
