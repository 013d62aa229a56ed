"""Clips that were filmed or cut before, as those of a new source."""

from collections.abc import Iterator
from dataclasses import replace

import av
import numpy as np

from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.findings import Findings
from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.clips.shards import stream_clips
from codrive.pipeline.clips.video import decode_video, encode_planes
from codrive.pipeline.ingest.cutting import summary
from codrive.pipeline.ingest.scenes import RecordedScene, StoredClips
from codrive.pipeline.params.data import ClipSize


def adopt_clips(
    source: str, scene: RecordedScene, stored: StoredClips, size: ClipSize, found: Findings
) -> Iterator[Clip]:
    """Clips of the wanted size, or shorter, keep their videos. Others are cropped and cut, and lose their truth."""
    for number, clip in enumerate(stream_clips(stored.folder, stored.rows)):
        fits = (clip.meta.height, clip.meta.width) == (size.height, size.width) and clip.meta.frames <= size.frames
        for part, fitted in enumerate([clip] if fits else _cut_to(clip, size)):
            details = fitted.meta.details | {"camera_height": _camera_height(clip, scene.camera_height)}
            meta = fitted.meta.model_copy(update={"source": source, "split": scene.split, "details": details})
            found.kept.append(summary(fitted, new_frames=meta.frames))
            yield replace(fitted, id=f"{scene.id(source)}-{number:04d}{part:02d}", meta=meta)


def _camera_height(clip: Clip, usual: float) -> float:
    if clip.vehicles:
        return float(clip.vehicles.vehicle_from_camera[0, clip.meta.front, 2, 3])
    details = clip.meta.details
    return float(details.get("camera_height", details.get("rig", {}).get("height", usual)))


def _cut_to(clip: Clip, size: ClipSize) -> Iterator[Clip]:
    cameras = clip.calibration
    lenses = list(cameras.intrinsics.reshape(-1, 3, 3)) if cameras else [None] * len(clip.videos)
    planes = {}
    crops = []
    for name, lens in zip(clip.meta.cameras, lenses, strict=True):
        frames = [av.VideoFrame.from_ndarray(pixels, format="rgb24") for pixels in decode_video(clip.videos[name])]
        crop = Crop(frames[0], (size.width, size.height), lens, format="yuv420p")
        planes[name] = [crop(frame) for frame in frames]
        crops.append(crop)
    length = min(size.frames, clip.meta.frames)
    # The details describe the whole clip at its old size.
    meta = clip.meta.model_copy(update={"frames": length, "height": size.height, "width": size.width, "details": {}})
    for start in range(0, clip.meta.frames - length + 1, length):
        window = slice(start, start + length)
        calibration = None
        if cameras:
            intrinsics = np.reshape([crop.intrinsics for crop in crops], cameras.intrinsics.shape)
            calibration = Calibration(cameras.world_from_camera[window], intrinsics)
        videos = {name: encode_planes(own[window], size.crf) for name, own in planes.items()}
        actors = None if clip.actors is None else clip.actors.during(window)
        yield replace(clip, meta=meta, videos=videos, calibration=calibration, truth=None, actors=actors)
