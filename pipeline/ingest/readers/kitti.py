"""KITTI's poses.txt and calib.txt."""

from pathlib import Path

import numpy as np
from jaxtyping import Float64

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.tables import read_rows
from codrive.pipeline.ingest.scenes import from_matrices

CAMERA_OF_FOLDER = {"image_r": 1, "image_1": 1, "image_2": 2, "image_3": 3}


def read_track(poses: Path, calibration: Path | None, folder: str) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's world_from_camera, and the intrinsics, of the camera whose images are in `folder`."""
    if calibration is None:
        raise BadRecording(f"{poses} has no calib.txt beside it, and poses need the camera's intrinsics")
    first_from_camera = from_matrices(np.array([values for _, values in read_rows(poses, 12)]).reshape(-1, 3, 4))
    projection = _projection(calibration, CAMERA_OF_FOLDER.get(folder.lower(), 0))
    # Poses are those of camera 0; a projection's last column holds this camera's offset from it.
    offset = rigid(np.eye(3), -np.linalg.solve(projection[:, :3], projection[:, 3]))
    return rigid(FORWARD_LEFT_UP_FROM_CAMERA) @ first_from_camera @ offset, projection[:, :3]


def _projection(path: Path, camera: int) -> Float64[np.ndarray, "3 4"]:
    rows = read_rows(path, 12)
    labelled = {label.upper(): values for label, values in rows if label}
    matrices = labelled or {f"P{index}": values for index, (_, values) in enumerate(rows)}
    if f"P{camera}" not in matrices:
        raise BadRecording(f"{path} has no projection matrix P{camera}")
    projection = np.reshape(matrices[f"P{camera}"], (3, 4))
    if min(projection[0, 0], projection[1, 1]) <= 0 or not np.allclose(projection[2, :3], [0, 0, 1]):
        raise BadRecording(f"P{camera} in {path} is not a camera's projection matrix")
    return projection
