"""From an OpenDRIVE file to a lane graph, against CARLA's client giving waypoints a metre apart and their successors.

Set CODRIVE_TOWNS to a folder of .xodr files. Without any, a made-up grid of bent streets is read.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Result, seconds
from codrive.pipeline.simulate.carla.environment import client_environment
from codrive.pipeline.simulate.opendrive import read_opendrive

ROUNDS = 3
CLIENT = f"""
import statistics, sys, timeit, carla

def read():
    global graph
    town = carla.Map("town", open(sys.argv[1]).read())
    graph = [(point.transform, point.lane_width, point.next(1.0)) for point in town.generate_waypoints(1.0)]

print(statistics.median(timeit.repeat(read, number=1, repeat={ROUNDS})), len(graph))
"""
LANE = '<lane id="{}" type="driving" level="false"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane>'
ROAD = f"""<road name="" length="120" id="{{number}}" junction="-1"><planView>
  <geometry s="0" x="{{x}}" y="{{y}}" hdg="0" length="120"><arc curvature="0.005"/></geometry></planView>
  <elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>
  <lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0"><left>{LANE.format(2)}{LANE.format(1)}</left>
  <center><lane id="0" type="none" level="false"/></center><right>{LANE.format(-1)}{LANE.format(-2)}</right>
</laneSection></lanes></road>"""


def made_up_map(folder: Path) -> Path:
    roads = "".join(ROAD.format(number=number, x=150 * (number % 10), y=80 * (number // 10)) for number in range(100))
    path = folder / "grid.xodr"
    path.write_text(f'<OpenDRIVE><header revMajor="1" revMinor="4"/>{roads}</OpenDRIVE>')
    return path


def run() -> Iterator[Result]:
    client = client_environment(Path("build/carla"))
    client.install()
    with tempfile.TemporaryDirectory() as scratch:
        towns = sorted(Path(os.environ.get("CODRIVE_TOWNS", "maps")).glob("*.xodr")) or [made_up_map(Path(scratch))]
        for town in towns:
            (ours,) = seconds(partial(read_opendrive, town), rounds=ROUNDS)
            theirs, waypoints = subprocess.check_output([client.python, "-I", "-c", CLIENT, town]).split()[-2:]
            assert 0.85 < len(read_opendrive(town).points) / int(waypoints) < 1.15
            yield Result(f"OpenDRIVE, {town.stem}: time to a lane graph", ours, float(theirs), "s", target=1)
