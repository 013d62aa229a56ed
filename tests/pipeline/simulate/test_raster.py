import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.simulate.builtin.mesh import between, quads
from codrive.pipeline.simulate.builtin.raster import library
from codrive.pipeline.simulate.builtin.raster.canvas import Canvas
from codrive.pipeline.simulate.builtin.raster.structures import INSTANCE, LIGHTING, ClusteredMesh, cameras, mipmaps

NEAR, FAR = 0.4, 600
PLAIN_TEXTURES = np.full((2, 4, 4, 4), 255, np.uint8)


def instances(mesh, world_from_mesh):
    records = np.zeros((1, 1), INSTANCE)
    records["geometry"] = mesh.geometry
    records["world_from_mesh"] = world_from_mesh[:3]
    return records


def colours(triangles, lens, height, width, textures=PLAIN_TEXTURES):
    """Under a light that leaves every tint as it is, and a black sky."""
    mesh, texels = ClusteredMesh(triangles), mipmaps(textures)
    light = np.zeros((), LIGHTING)
    light[["ambient", "visibility", "saturation"]] = 1 / (0.92 + 0.08 * triangles[0, 0, 5]), 1e9, 1
    light[["texture_size", "textures"]] = textures.shape[1], texels.ctypes.data
    camera = cameras(np.eye(4)[None], lens, height, width, NEAR, FAR)
    return Canvas(height, width, len(triangles)).colours(camera, instances(mesh, np.eye(4)), light)[0]


def cast_rays(corners, lens, height, width):
    """The depth of the nearest triangle that faces the camera, by solving for each ray's meeting with each."""
    rows, columns = np.indices((height, width)) + 0.5
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(lens).T
    depth = np.full((height, width), np.inf)
    for a, b, c in corners:
        if np.cross(b - a, c - a) @ a < 0:
            weights = rays @ np.linalg.inv(np.array([a, b, c]))
            z = 1 / weights.sum(axis=-1)
            depth = np.where((weights > 0).all(axis=-1) & (z > NEAR) & (z < depth), z, depth)
    return depth


@given(seed=st.integers(0, 10**6), height=st.integers(17, 40), width=st.integers(17, 50))
def test_depth_is_that_of_cast_rays_even_for_triangles_that_reach_behind_the_camera(seed, height, width):
    random = np.random.default_rng(seed)
    triangles = quads(random.uniform(-9, 9, (15, 4, 3)), (9, 9, 9))
    world_from_mesh, world_from_camera = rigid(Rotation.random(2, rng=random).as_matrix(), random.normal(0, 3, (2, 3)))
    lens = pinhole(*random.uniform(20, 40, 2), *random.uniform(0.3, 0.7, 2) * (width, height))
    mesh = ClusteredMesh(triangles)
    camera = cameras(world_from_camera[None], lens, height, width, NEAR, FAR)
    depth, _ = Canvas(height, width, len(triangles)).truth(camera, instances(mesh, world_from_mesh))

    camera_from_mesh = np.linalg.inv(world_from_camera) @ world_from_mesh
    corners = triangles[..., :3] @ camera_from_mesh[:3, :3].T + camera_from_mesh[:3, 3]
    assert np.isclose(depth[0], cast_rays(corners, lens, height, width), rtol=1e-3).mean() > 0.995


@given(seed=st.integers(0, 10**6))
def test_no_sample_falls_between_triangles(seed):
    # Half of the corners lie exactly on samples, where a careless rule leaves holes.
    grid = np.stack(np.meshgrid(np.arange(-24.25, 25, 4), np.arange(24.25, -25, -4), [16.0]), axis=-1)[:, :, 0]
    grid[::2, :, :2] += np.random.default_rng(seed).uniform(-0.9, 0.9, (7, 13, 2))
    wall = quads(between(grid[:-1], grid[1:]), (200, 100, 50))
    assert (colours(wall, pinhole(16, 16, 15, 11), 22, 30) == (200, 100, 50)).all()


def test_a_texture_follows_perspective_and_fades_to_its_mean():
    stripes = np.full((2, 64, 64, 4), 255, np.uint8)
    stripes[1, 32:, :, :3] = 0
    floor = np.array([(-300, 2, -5), (300, 2, -5), (300, 2, 500), (-300, 2, 500)], float)
    column = colours(
        quads(floor, (255, 255, 255), 1, uv=floor[:, [0, 2]] / 4), pinhole(200, 200, 4, 0), 100, 8, stripes
    )
    ahead = 2 * 200 / (np.arange(100) + 0.5)
    clear = (ahead < 10) & (np.abs(ahead % 2 - 1) < 0.6)
    assert clear.sum() > 30
    assert column[clear, 4, 0] == pytest.approx(np.where(ahead[clear] % 4 < 2, 255, 0), abs=2)
    assert column[1:5, 4, 0].tolist() == pytest.approx([127] * 4, abs=3)


@pytest.mark.slow
def test_every_cpu_draws_the_same_pixels(tmp_path):
    script = """
import hashlib, sys
from benchmarks.drives import cases, filmed, quick_with
from codrive.pipeline.simulate.builtin.raster import library
library.FLAGS = tuple(flag.replace("native", sys.argv[1]) for flag in library.FLAGS)
print(hashlib.md5(filmed(quick_with(), cases("test", range(1)))[0].frames()).hexdigest())"""
    native, baseline = (subprocess.check_output([sys.executable, "-c", script, cpu]) for cpu in ("native", "baseline"))
    assert native == baseline


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        library.library.__wrapped__()
