"""The lane graph of an ASAM OpenDRIVE map, in the map's own right-handed frame."""

from pathlib import Path

import numpy as np

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_within
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.opendrive.document import BadMap, parse_document
from codrive.pipeline.simulate.opendrive.network import link_lanes
from codrive.pipeline.simulate.opendrive.roads import read_roads

LARGEST_FILE = 200  # MB


def read_opendrive(path: Path) -> LaneGraph:
    require_within(path, LARGEST_FILE, UserError)
    return parse_opendrive(path.read_bytes(), str(path))


def parse_opendrive(text: str | bytes, name: str) -> LaneGraph:
    """`name` is what messages call the map."""
    try:
        root = parse_document(text)
        with np.errstate(all="ignore"):  # a lane that overflows is refused for it
            roads = read_roads(root)
        return LaneGraph(link_lanes(roads, root.findall("junction")))
    except BadMap as error:
        raise UserError(f"{name}: {error}") from error
