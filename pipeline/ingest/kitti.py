"""KITTI's poses.txt, calib.txt and times.txt."""

from pathlib import Path

import numpy as np
from jaxtyping import Float64

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.errors import BadRecording
from codrive.pipeline.ingest.scenes import Recording, Track
from codrive.pipeline.tables import read_rows

CAMERA_OF_FOLDER = {"image_r": 1, "image_1": 1, "image_2": 2, "image_3": 3}


def read_track(recording: Recording) -> Track | None:
    if recording.poses is None:
        return None
    if recording.calibration is None:
        raise BadRecording(f"{recording.poses} has no calib.txt beside it, and poses need the camera's intrinsics")
    poses = np.array([values for _, values in read_rows(recording.poses, 12)]).reshape(-1, 3, 4)
    rotations = poses[:, :, :3]
    wrong = (np.abs(rotations @ rotations.mT - np.eye(3)).max(axis=(1, 2)) > 0.02) | (np.linalg.det(rotations) < 0)
    if wrong.any():
        raise BadRecording(
            f"pose {wrong.argmax() + 1} of {recording.poses} is not a rotation and a translation (3x4, by rows)"
        )
    left, _, right = np.linalg.svd(rotations)
    world_from_camera = np.tile(np.eye(4), (len(poses), 1, 1))
    world_from_camera[:, :3, :3] = left @ right  # rounded text is not quite a rotation
    world_from_camera[:, :3, 3] = poses[:, :, 3]

    projection = _projection(recording.calibration, CAMERA_OF_FOLDER.get(Path(recording.name).name.lower(), 0))
    intrinsics = projection[:, :3].copy()
    # Poses are those of camera 0; a projection's last column holds this camera's offset from it.
    world_from_camera[:, :3, 3] -= world_from_camera[:, :3, :3] @ np.linalg.solve(intrinsics, projection[:, 3])
    intrinsics[:2, 2] += 0.5  # KITTI puts the first pixel's centre at 0, and clips its corner
    # KITTI's world is the first camera's frame, whose y points down.
    world_from_camera[:, :3] = FORWARD_LEFT_UP_FROM_CAMERA @ world_from_camera[:, :3]
    return Track(world_from_camera, intrinsics)


def read_times(path: Path) -> Float64[np.ndarray, " frame"]:
    times = np.array([values[0] for _, values in read_rows(path, 1)])
    if (np.diff(times) <= 0).any():
        raise BadRecording(f"the times in {path} do not increase")
    return times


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
