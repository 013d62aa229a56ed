"""Cutting a scene into clips, holding one clip's frames at a time."""

from collections.abc import Iterator, Sequence

import av
import numpy as np

from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.findings import Findings, Kept, Rejection
from codrive.pipeline.clips.footage import Images, first_picture
from codrive.pipeline.clips.format import VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.projection import HALF_PIXEL
from codrive.pipeline.clips.video import RATE, Planes, encode_planes, luma
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.ingest import checks
from codrive.pipeline.ingest.checks import Rejected
from codrive.pipeline.ingest.scenes import Camera, RecordedScene
from codrive.pipeline.ingest.timing import Picks, unbroken_runs, windows
from codrive.pipeline.params.data import ClipSize


class FrameReader:
    """One camera's frames at the clips' size. Each is decoded once, however many clips it is in."""

    def __init__(self, camera: Camera, wanted: list[int], size: ClipSize) -> None:
        footage = camera.footage

        def crop(first: av.VideoFrame, shrunk: int) -> Crop:
            lens = camera.intrinsics
            lens = None if lens is None else np.diag([1 / shrunk, 1 / shrunk, 1]) @ (lens + HALF_PIXEL)
            return Crop(first, (size.width, size.height), lens, footage.pixel_aspect, camera.distortion, "yuv420p")

        self.crop = crop(first_picture(footage, wanted), 1)
        shrink = self.crop.spare
        if shrink > 1 and isinstance(footage, Images):  # video always comes at its full size
            self.crop = crop(first_picture(footage, wanted, shrink), shrink)
        self.pictures = zip(wanted, footage.read(wanted, shrink), strict=True)
        self.held: dict[int, Planes | BadRecording] = {}

    def take(self, indices: list[int]) -> list[Planes]:
        self.held = {index: frame for index, frame in self.held.items() if index >= indices[0]}
        while indices[-1] not in self.held:
            index, picture = next(self.pictures)
            try:
                if index >= indices[0]:
                    self.held[index] = picture if isinstance(picture, BadRecording) else self.crop(picture)
            except BadRecording as fault:
                self.held[index] = fault
        frames = [self.held[index] for index in indices]
        for frame in frames:
            if isinstance(frame, BadRecording):
                raise Rejected("unreadable", str(frame))
        return [frame for frame in frames if isinstance(frame, np.ndarray)]


def cut_clips(
    source: str, scene: RecordedScene, size: ClipSize, fewest: int, stride: int, findings: Findings
) -> Iterator[Clip]:
    """What is kept and what is left out is noted in `findings`."""
    rigs = scene.open()
    views = tuple(view for view in VIEWS if view in rigs[0])
    cameras = [rig[view] for rig in rigs for view in views]
    lead = len(views) // 2
    clock = cameras[lead].times - cameras[lead].times[0]
    runs = unbroken_runs([camera.times for camera in cameras], lead)
    findings.gaps = max(len(runs) - 1, 0)
    planned = [
        picks
        for run in runs
        for picks in windows(run, size.frames, fewest, stride)
        if clock[picks[0, lead]] < scene.starts_within - 0.5 / RATE
    ]
    if not planned:
        raise Rejected(
            "too short",
            f"its longest unbroken stretch at {RATE} Hz is {max(map(len, runs), default=0)} frames, "
            f"and a clip needs {min(fewest, size.frames)}. It has {len(clock)} frames in {clock[-1]:.1f} s",
        )
    wanted = np.unique(np.concatenate(planned), axis=0).T.tolist()
    readers = [FrameReader(camera, indices, size) for camera, indices in zip(cameras, wanted, strict=True)]
    meta = Meta(
        source=source,
        scene=scene.name,
        split=scene.split or "train",
        frames=size.frames,
        height=size.height,
        width=size.width,
        vehicles=vehicle_names(len(rigs)),
        views=views,
        details=scene.details | {"camera_height": scene.camera_height},
    )
    covered = -1
    for picks in planned:
        try:
            clip = _clip(f"{scene.id(source)}-{picks[0, lead]:06d}", meta, picks, cameras, readers, size.crf)
        except Rejected as rejection:
            cause = f"{rejection} (in the clip from frame {picks[0, lead]})"
            findings.rejected.append(Rejection(reason=rejection.reason, cause=cause))
            continue
        findings.kept.append(_summary(clip, new_frames=int((picks[:, lead] > covered).sum())))
        covered = picks[-1, lead]
        yield clip


def _clip(
    id: str, meta: Meta, picks: Picks, cameras: Sequence[Camera], readers: Sequence[FrameReader], crf: int
) -> Clip:
    rig = (len(meta.vehicles), len(meta.views))
    columns = picks.T.tolist()
    times = [camera.times[own] for camera, own in zip(cameras, columns, strict=True)]
    tracks = [
        None if camera.world_from_camera is None else camera.world_from_camera[own]
        for camera, own in zip(cameras, columns, strict=True)
    ]
    videos = [reader.take(own) for reader, own in zip(readers, columns, strict=True)]
    greys = [[luma(frame) for frame in video] for video in videos]
    middles = range(rig[1] // 2, len(cameras), rig[1])
    calibration = None
    if posed := [track for track in tracks if track is not None]:
        poses = np.stack(posed, axis=1).reshape(-1, *rig, 4, 4)
        for track, own_times in zip(posed, times, strict=True):
            checks.check_motion(track, own_times)
        for vehicle, middle in enumerate(middles):
            checks.check_direction(poses[:, vehicle], greys[middle])
        calibration = Calibration(poses, np.reshape([reader.crop.intrinsics for reader in readers], (*rig, 3, 3)))
    small = [checks.thumbnails(video) for video in greys]
    for evidence in zip(greys, small, tracks, strict=True):
        checks.check_pictures(*evidence)
    for middle in middles:
        checks.check_continuity(small[middle])
    changes = {
        "frames": len(picks),
        "still": all(checks.is_still(small[middle], tracks[middle]) for middle in middles),
        "details": meta.details | {"source_times": dict(zip(meta.cameras, np.round(times, 6).tolist(), strict=True))},
    }
    encoded = {name: encode_planes(video, crf) for name, video in zip(meta.cameras, videos, strict=True)}
    return Clip(id, meta.model_copy(update=changes), encoded, calibration)


def _summary(clip: Clip, new_frames: int) -> Kept:
    if clip.calibration is None or clip.meta.frames < 2:
        return Kept(seconds=new_frames / RATE)
    poses = clip.calibration.world_from_camera[:, 0, len(clip.meta.views) // 2]
    yaw = np.unwrap(np.arctan2(poses[:, 1, 2], poses[:, 0, 2]))
    speed = np.linalg.norm(checks.steps_of(poses), axis=1).mean() * RATE
    return Kept(seconds=new_frames / RATE, speed=round(speed, 2), turn=round(np.degrees(yaw[-1] - yaw[0]), 1))
