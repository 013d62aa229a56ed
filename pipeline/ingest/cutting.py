"""Cutting a scene into clips, holding one clip's frames at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import av
import numpy as np

from codrive.models.sizes import front_view
from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.findings import HELD_OUT, Findings, Kept, Rejection
from codrive.pipeline.clips.footage import Images, first_picture
from codrive.pipeline.clips.format import Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.projection import HALF_PIXEL
from codrive.pipeline.clips.video import RATE, Planes, encode_planes, luma
from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.ingest import checks
from codrive.pipeline.ingest.actors import actors_at
from codrive.pipeline.ingest.checks import Rejected
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording, clockwise
from codrive.pipeline.ingest.timing import Picks, unbroken_runs, windows
from codrive.pipeline.params.data import ClipSize, Source


class FrameReader:
    """One camera's frames at the clips' size. Each is decoded once, however many clips it is in."""

    def __init__(self, camera: RecordedCamera, wanted: list[int], size: ClipSize) -> None:
        footage = camera.footage

        def crop(first: av.VideoFrame, shrunk: int) -> Crop:
            lens = camera.intrinsics
            lens = None if lens is None else np.diag([1 / shrunk, 1 / shrunk, 1]) @ (lens + HALF_PIXEL)
            shape = (size.width, size.height)
            return Crop(first, shape, lens, footage.pixel_aspect, camera.distortion, "yuv420p", camera.is_off_centre)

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
    name: str, scene: RecordedScene, recording: Recording, source: Source, size: ClipSize, findings: Findings
) -> Iterator[Clip]:
    """What is kept and what is left out is noted in `findings`."""
    views = clockwise(recording.rigs[0])
    cameras = [rig[view] for rig in recording.rigs for view in views]
    lead = front_view(len(views))
    runs = unbroken_runs([camera.times for camera in cameras], lead)
    findings.gaps = max(len(runs) - 1, 0)
    findings.unread_cameras = list(recording.unread_cameras)
    planned = _plan(runs, cameras[lead].times, lead, scene, source, size)
    if not planned:
        return
    wanted = np.unique(np.concatenate([picks for picks, _ in planned]), axis=0).T.tolist()
    readers = [FrameReader(camera, indices, size) for camera, indices in zip(cameras, wanted, strict=True)]
    meta = Meta(
        source=name,
        scene=scene.name,
        split=scene.split or "train",
        frames=size.frames,
        height=size.height,
        width=size.width,
        vehicles=vehicle_names(len(recording.rigs)),
        views=views,
        details=scene.details | {"camera_height": scene.camera_height},
    )
    # A scene of its own, so that nothing takes it for the one that is trained on.
    held_out_meta = meta.model_copy(update={"scene": scene.name + HELD_OUT, "split": "test"})
    covered = -1
    for picks, is_held_out in planned:
        first = picks[0, lead]
        own_meta = held_out_meta if is_held_out else meta
        try:
            clip = _clip(f"{scene.id(name)}-{first:06d}", own_meta, picks, cameras, readers, size.crf)
        except Rejected as rejection:
            cause = f"{rejection} (in the clip from frame {first})"
            findings.rejected.append(Rejection(reason=rejection.reason, cause=cause))
            continue
        if recording.boxes and clip.calibration:
            places = clip.calibration.world_from_camera[:, :, lead, :3, 3]
            clip = replace(clip, actors=actors_at(recording.boxes, cameras[lead].times[picks[:, lead]], places))
        findings.kept.append(summary(clip, new_frames=int((picks[:, lead] > covered).sum())))
        covered = picks[-1, lead]
        yield clip


def _plan(
    runs: list[Picks], times: np.ndarray, lead: int, scene: RecordedScene, source: Source, size: ClipSize
) -> list[tuple[Picks, bool]]:
    """Each clip's frames, and whether it is in the recording's held-out end."""
    stretches = [(run, False) for run in runs]
    if source.held_out_end and scene.split == "train":
        start, end = scene.whole_span or (times[0], times[-1])
        boundary = end - source.held_out_end * (end - start)
        stretches = [(run[times[run[:, lead]] < boundary - source.held_out_gap], False) for run in runs]
        stretches += [(run[times[run[:, lead]] >= boundary], True) for run in runs]
    planned = [
        (picks, is_held_out)
        for stretch, is_held_out in stretches
        for picks in windows(stretch, size.frames, source.min_frames, source.stride or size.frames)
        if times[picks[0, lead]] - times[0] < scene.starts_within - 0.5 / RATE
    ]
    if not planned:
        longest = max((len(stretch) for stretch, _ in stretches), default=0)
        raise Rejected(
            "too short",
            f"its longest unbroken stretch at {RATE} Hz is {longest} frames, and a clip needs "
            f"{min(source.min_frames, size.frames)}. It has {len(times)} frames in {times[-1] - times[0]:.1f} s, "
            f"with {max(len(runs) - 1, 0)} gap(s)",
        )
    return [(picks, held_out) for picks, held_out in planned if ("test" if held_out else scene.split) in source.splits]


def _clip(
    id: str, meta: Meta, picks: Picks, cameras: Sequence[RecordedCamera], readers: Sequence[FrameReader], crf: int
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
    fronts = range(meta.front, len(cameras), len(meta.views))
    calibration = None
    if posed := [track for track in tracks if track is not None]:
        poses = np.stack(posed, axis=1).reshape(-1, *rig, 4, 4)
        for track, own_times in zip(posed, times, strict=True):
            checks.check_motion(track, own_times)
        for vehicle, front in enumerate(fronts):
            checks.check_direction(poses[:, vehicle, meta.front], greys[front])
            checks.check_sides(dict(zip(meta.views, poses[0, vehicle], strict=True)))
        calibration = Calibration(poses, np.reshape([reader.crop.intrinsics for reader in readers], (*rig, 3, 3)))
    small = [checks.thumbnails(video) for video in greys]
    for evidence in zip(greys, small, tracks, strict=True):
        checks.check_pictures(*evidence)
    for front in fronts:
        checks.check_continuity(small[front], times[front])
    changes = {
        "frames": len(picks),
        "still": all(checks.is_still(small[front], tracks[front]) for front in fronts),
        "details": meta.details | {"source_times": dict(zip(meta.cameras, np.round(times, 6).tolist(), strict=True))},
    }
    encoded = {name: encode_planes(video, crf) for name, video in zip(meta.cameras, videos, strict=True)}
    return Clip(id, meta.model_copy(update=changes), encoded, calibration)


def summary(clip: Clip, new_frames: int) -> Kept:
    if clip.calibration is None or clip.meta.frames < 2:
        return Kept(seconds=new_frames / RATE)
    poses = clip.calibration.world_from_camera[:, 0, clip.meta.front]
    yaw = np.unwrap(np.arctan2(poses[:, 1, 2], poses[:, 0, 2]))
    speed = np.linalg.norm(checks.steps_of(poses), axis=1).mean() * RATE
    return Kept(seconds=new_frames / RATE, speed=round(speed, 2), turn=round(np.degrees(yaw[-1] - yaw[0]), 1))
