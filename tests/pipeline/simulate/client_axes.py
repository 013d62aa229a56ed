"""Run with CARLA's Python and the worker's parent folder: our conversions against the client's own vectors."""

import importlib
import sys

import numpy as np

sys.path.insert(0, sys.argv[1])
conversions = importlib.import_module("worker.conversions")
random = np.random.default_rng(0)
for _ in range(200):
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    pose = np.eye(4)
    pose[:3, :3] = rotation * np.linalg.det(rotation)
    pose[:3, 3] = random.uniform(-500, 500, 3)
    transform = conversions.to_carla(pose)
    vectors = transform.get_forward_vector(), transform.get_right_vector(), transform.get_up_vector()
    columns = np.array([[vector.x, -vector.y, vector.z] for vector in (*vectors, transform.location)]).T
    np.testing.assert_allclose(columns, pose[:3] * [1, -1, 1, 1], atol=1e-3)
    np.testing.assert_allclose(conversions.from_carla(transform), pose, atol=1e-3)
