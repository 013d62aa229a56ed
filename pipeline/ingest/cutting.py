"""Cutting a recording into clips, holding one clip's frames at a time."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from codrive.pipeline.clips.format import Calibration, Clip, Meta
from codrive.pipeline.clips.recordings import Crop, Frame, at_clip_rate, image_frames, video_frames
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.errors import BadRecording
from codrive.pipeline.ingest.kitti import read_times, read_track
from codrive.pipeline.ingest.scenes import Recording, Track
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.seeds import digest

FASTEST = 70.0  # m/s


def scene_id(source: str, recording: Recording) -> str:
    """Safe as a file name and as a WebDataset key, and distinct for distinct recordings."""
    readable = re.sub(r"[^A-Za-z0-9]+", "_", Path(recording.name).stem)[:40]
    return f"{source}-{readable}-{digest(source, recording.name)[:10]}"


def cut_clips(name: str, source: Source, recording: Recording, size: ClipSize) -> Iterator[Clip]:
    track = read_track(recording)
    meta = Meta(
        source=name,
        scene=recording.name,
        frames=size.frames,
        height=size.height,
        width=size.width,
        vehicles=("a",),
        views=("center",),
    )
    frames = _with_one_pose_each(read_frames(recording, source.image_rate), track)
    window: deque[tuple[int, float, np.ndarray]] = deque(maxlen=size.frames)
    crop, unbroken, longest = None, 0, 0
    for frame in at_clip_rate(frames):
        if frame is None:
            unbroken = 0
            continue
        picture = frame.load()
        crop = crop or Crop.around(
            picture, frame.pixel_aspect, track.intrinsics if track else None, (size.width, size.height)
        )
        window.append((frame.index, frame.time, crop(picture)))
        unbroken += 1
        longest = max(longest, unbroken)
        if unbroken >= size.frames and (unbroken - size.frames) % (source.stride or size.frames) == 0:
            indices, times, pixels = zip(*window, strict=True)
            calibration = None
            if track:
                poses = _checked_motion(track.world_from_camera[list(indices)], indices[0])
                _check_direction(poses, pixels)
                calibration = Calibration(poses[:, None, None], crop.intrinsics(track.intrinsics)[None, None])
            details = {"source_frames": indices, "source_times": [round(float(time), 6) for time in times]}
            yield Clip.from_frames(
                f"{scene_id(name, recording)}-{indices[0]:07d}",
                meta.model_copy(update={"details": details}),
                np.array(pixels)[None, None],
                size.crf,
                calibration,
            )
    if longest < size.frames:
        raise BadRecording(
            f"its longest unbroken stretch at {RATE} Hz is {longest} frames, and a clip needs {size.frames}"
        )


def read_frames(recording: Recording, image_rate: float) -> Iterator[Frame]:
    if recording.video:
        return video_frames(recording.video)
    times = read_times(recording.times) if recording.times else np.arange(len(recording.images)) / image_rate
    if len(times) != len(recording.images):
        raise BadRecording(f"there are {len(recording.images)} images but {len(times)} lines in {recording.times}")
    return image_frames(recording.images, times.tolist())


def _with_one_pose_each(frames: Iterator[Frame], track: Track | None) -> Iterator[Frame]:
    count = 0
    for count, frame in enumerate(frames, start=1):
        if track is None or count <= len(track.world_from_camera):
            yield frame
    if track and count != len(track.world_from_camera):
        raise BadRecording(f"it has {count} frames but {len(track.world_from_camera)} poses")


def _checked_motion(world_from_camera: np.ndarray, first_frame: int) -> np.ndarray:
    steps = np.diff(world_from_camera[:, :3, 3], axis=0)
    speed = np.linalg.norm(steps, axis=1).max(initial=0) * RATE
    if speed > FASTEST:
        raise BadRecording(
            f"after frame {first_frame} its poses move at {speed:.0f} m/s. They must be in metres, without jumps"
        )
    return world_from_camera


def _check_direction(world_from_camera: np.ndarray, frames: Sequence[np.ndarray]) -> None:
    """Inverted poses say that the car reverses, while its pictures stream outward as they do going forward."""
    steps = np.diff(world_from_camera[:, :3, 3], axis=0)
    ahead, travelled = (steps * world_from_camera[1:, :3, 2]).sum(), np.linalg.norm(steps, axis=1).sum()
    if travelled < 2 or ahead > -0.5 * travelled:
        return
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    if sum(_growth(*pair) for pair in pairwise(greys)) > 0:
        raise BadRecording(
            "its poses move backward while its pictures move forward. They look inverted: they must map camera to world"
        )


def _growth(earlier: np.ndarray, later: np.ndarray) -> float:
    """How much the picture's corners spread apart, which turning alone does not make them do."""
    corners = cv2.goodFeaturesToTrack(earlier, 200, 0.01, 3)
    if corners is None:
        return 0.0
    moved, found, _ = cv2.calcOpticalFlowPyrLK(earlier, later, corners, corners.copy(), winSize=(11, 11))
    before, after = (points.reshape(-1, 2)[found.ravel() > 0] for points in (corners, moved))
    return float(np.median(pdist(after) / pdist(before)) - 1) if len(before) > 2 else 0.0
