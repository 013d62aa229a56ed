"""Our lanes beside those of CARLA's real client."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from codrive.pipeline.simulate.lanes import NONE, headings, resample
from codrive.pipeline.simulate.opendrive import read_opendrive
from tests.pipeline.simulate.maps import BENDS, CARLA_TOWNS


def sideways_errors(poses, others):
    """Metres from each pose to the line through the nearest other one that heads its way, and to that pose."""

    def features(poses):
        return np.column_stack([poses[:, :3], np.cos(poses[:, 3]), np.sin(poses[:, 3])])

    near = others[KDTree(features(others)).query(features(poses), k=8)[1]]
    offset = poses[:, None] - near
    cos, sin = np.cos(near[..., 3]), np.sin(near[..., 3])
    along = np.abs(cos * offset[..., 0] + sin * offset[..., 1])
    aside = np.hypot(cos * offset[..., 1] - sin * offset[..., 0], np.maximum(np.abs(offset[..., 2]) - 0.15 * along, 0))
    return np.where((along < 0.5) & (np.cos(offset[..., 3]) > 0.9), aside, np.inf).min(axis=1)


def check_against_client(path, carla_python, tmp_path):
    script = Path(__file__).with_name("client_lanes.py")
    subprocess.run([carla_python, script, path, tmp_path / "client.npz"], check=True, capture_output=True)
    client = np.load(tmp_path / "client.npz")
    graph = read_opendrive(path)
    lines = [resample(lane.points, 0.1) for lane in graph.lanes]
    ours = np.concatenate([np.column_stack([line, headings(line)]) for line in lines])

    errors = sideways_errors(client["poses"], ours)
    print(f"{path.stem}: {len(errors)} waypoints, at most {100 * errors.max():.2f} cm from our lanes")
    assert errors.max() < 0.02
    # Nor do we have lanes that it lacks.
    assert KDTree(client["poses"][:, :3]).query(ours[:, :3])[0].max() < 0.6

    # Wherever the client gets in six metres, our graph gets too.
    source, branch = np.nonzero(graph.successors != NONE)
    links = coo_array((np.ones(len(source)), (source, graph.successors[source, branch]))).tocsr()
    links.resize(len(graph.points), len(graph.points))
    for start, end in client["steps"]:
        starts, ends = graph.tree.query_ball_point([start[:2], end[:2]], 1.2)
        assert np.isfinite(dijkstra(links, indices=starts, limit=40, min_only=True)[ends]).any(), (start, end)


@pytest.mark.parametrize("name", CARLA_TOWNS)
def test_lanes_of_carlas_towns_are_the_clients_within_2_cm(name, samples, carla_python, tmp_path):
    check_against_client(samples / "carla" / f"{name}.xodr", carla_python, tmp_path)


def test_lanes_of_our_own_map_are_the_clients(carla_python, tmp_path):
    (tmp_path / "bends.xodr").write_text(BENDS)
    check_against_client(tmp_path / "bends.xodr", carla_python, tmp_path)
