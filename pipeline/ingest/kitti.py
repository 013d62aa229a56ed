"""KITTI's poses.txt, calib.txt and times.txt."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float64

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA
from codrive.pipeline.errors import BadRecording
from codrive.pipeline.ingest.scenes import Recording, Track

CAMERA_OF_FOLDER = {"image_r": 1, "image_1": 1, "image_2": 2, "image_3": 3}


def read_track(recording: Recording) -> Track | None:
    if recording.poses is None:
        return None
    if recording.calibration is None:
        raise BadRecording(f"{recording.poses} has no calib.txt beside it, and poses need the camera's intrinsics")
    poses = np.array([values for _, values in _rows(recording.poses, 12)]).reshape(-1, 3, 4)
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

    # Over a whole drive a car goes forward, even if it backs up now and then.
    steps = np.diff(world_from_camera[:, :3, 3], axis=0)
    ahead, travelled = (steps * world_from_camera[1:, :3, 2]).sum(), np.linalg.norm(steps, axis=1).sum()
    if travelled > 2 and ahead < -0.5 * travelled:
        raise BadRecording(
            f"in {recording.poses} the camera moves backward. The poses look inverted: they must map camera to world"
        )

    projection = _projection(recording.calibration, CAMERA_OF_FOLDER.get(Path(recording.name).name.lower(), 0))
    intrinsics = projection[:, :3].copy()
    # Poses are those of camera 0; a projection's last column holds this camera's offset from it.
    world_from_camera[:, :3, 3] -= world_from_camera[:, :3, :3] @ np.linalg.solve(intrinsics, projection[:, 3])
    intrinsics[:2, 2] += 0.5  # KITTI puts the first pixel's centre at 0, and clips its corner
    # KITTI's world is the first camera's frame, whose y points down.
    world_from_camera[:, :3] = FORWARD_LEFT_UP_FROM_CAMERA @ world_from_camera[:, :3]
    return Track(world_from_camera, intrinsics)


def read_times(path: Path) -> Float64[np.ndarray, " frame"]:
    times = np.array([values[0] for _, values in _rows(path, 1)])
    if (np.diff(times) <= 0).any():
        raise BadRecording(f"the times in {path} do not increase")
    return times


def _projection(path: Path, camera: int) -> Float64[np.ndarray, "3 4"]:
    rows = _rows(path, 12, labelled=True)
    labelled = {label.upper(): values for label, values in rows if label}
    matrices = labelled or {f"P{index}": values for index, (_, values) in enumerate(rows)}
    if f"P{camera}" not in matrices:
        raise BadRecording(f"{path} has no projection matrix P{camera}")
    projection = np.reshape(matrices[f"P{camera}"], (3, 4))
    if min(projection[0, 0], projection[1, 1]) <= 0 or not np.allclose(projection[2, :3], [0, 0, 1]):
        raise BadRecording(f"P{camera} in {path} is not a camera's projection matrix")
    return projection


def _rows(path: Path, count: int, labelled: bool = False) -> list[tuple[str, list[float]]]:
    """Each line's label, if it has one, and its numbers. Blank lines and `#` comments are passed over."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise BadRecording(f"{path} is not UTF-8 text") from error
    rows = []
    for number, line in enumerate(lines, start=1):
        text = line.partition("#")[0]
        label, _, text = text.rpartition(":") if labelled else ("", "", text)
        if fields := re.findall(r"[^\s,;]+", text):
            try:
                values = [float(field) for field in fields]
            except ValueError as error:
                raise BadRecording(f"line {number} of {path}: {error}") from error
            if len(values) != count or not np.isfinite(values).all():
                raise BadRecording(f"line {number} of {path} must hold {count} finite numbers, with decimal points")
            rows.append((label.strip(), values))
    if not rows:
        raise BadRecording(f"{path} is empty")
    return rows
