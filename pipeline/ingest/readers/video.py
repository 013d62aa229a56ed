"""Video files and image folders, with the KITTI-style text files beside them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from codrive.pipeline.clips.footage import IMAGES, VIDEOS, Images, Video, video_length
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.tables import read_rows
from codrive.pipeline.ingest.readers.common import numbered_images
from codrive.pipeline.ingest.readers.kitti import read_track
from codrive.pipeline.ingest.scenes import Camera, CamerasByView, RecordedScene
from codrive.pipeline.params.data import ClipSize, Source

PART = 600  # seconds of a long video that make one unit of work and one shard
TEXTS = ("poses.txt", "calib.txt", "times.txt")
# Read as plain video, these datasets would quietly lose their poses.
OTHER_KINDS = {"sample_data.json": "nuscenes or openmars", "intrinsics.json": "pandaset", "rig.yaml": "logs"}


def scenes(source: Source, size: ClipSize) -> Iterator[RecordedScene]:
    root = source.root
    top, files = (root, visible_files(root)) if root.is_dir() else (root.parent, [root])
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        if path.name in OTHER_KINDS:
            raise UserError(f"{root} holds {path.name}, so its kind is not video but {OTHER_KINDS[path.name]}.")
        if path.suffix.lower() in IMAGES:
            folders[path.parent].append(path)
    videos = [path for path in files if path.suffix.lower() in VIDEOS]
    if not videos and not folders:
        raise UserError(
            f"{root} holds no video ({', '.join(sorted(VIDEOS))}) and no images ({', '.join(sorted(IMAGES))})."
        )
    texts = {
        (path.parent, path.name.lower()): path
        for path in (files if root.is_dir() else top.iterdir())
        if path.suffix.lower() == ".txt"
    }
    owners: dict[Path, str] = {}
    for place in [*videos, *folders]:
        name = place.relative_to(top).as_posix() if place != top else top.name
        images = folders.get(place, [])
        # KITTI keeps the text files one level above the images, and in its own download poses/00.txt apart.
        poses, calibration, times = (texts.get((place, text)) or texts.get((place.parent, text)) for text in TEXTS)
        if images and not poses and len(place.parents) > 2:
            poses = texts.get((place.parents[2] / "poses", f"{place.parent.name}.txt"))
        if not images and not poses:
            yield from video_parts(place, source, size, name=name)
            continue
        if poses and not images and owners.setdefault(poses, name) != name:
            raise UserError(
                f"{poses} could belong to {owners[poses]} or to {name}.\nGive each posed video its own folder."
            )
        used = [*(images or [place]), *filter(None, (poses, calibration, times))]
        yield RecordedScene(
            name=name,
            stamp=f"{file_stamps(used, top)} {source.image_rate}",
            open=partial(_open, place, numbered_images(images), poses, calibration, times, source.image_rate),
            group=calibration.relative_to(top).as_posix() if calibration else None,
            camera_height=1.65,
        )


def video_parts(
    path: Path, source: Source, size: ClipSize, head: float = 0, tail: float = 0, **fields: Any
) -> Iterator[RecordedScene]:
    """A video without poses, less `head` and `tail` seconds, in parts that join without losing a clip."""
    try:
        length, seekable = video_length(path)
    except BadRecording, av.FFmpegError:
        # The worker reports it.
        length = math.inf
        seekable = False
    stride = (source.stride or size.frames) / RATE
    end = length - tail if tail else math.inf
    step = math.ceil(PART / stride) * stride
    overhang = size.frames / RATE
    count = max(int((length - tail - head - overhang) / step), 1) if seekable and length < math.inf else 1
    for part in range(count):
        start = head + part * step
        last = part == count - 1
        span = start, end if last else start + step + overhang
        yield RecordedScene(
            stamp=f"{file_stamps([path], path.parent)} {span}",
            open=partial(_open_part, path, *span),
            part=part,
            starts_within=math.inf if last else step,
            **fields,
        )


def _open_part(path: Path, start: float, end: float) -> list[CamerasByView]:
    video = Video(path, start, end)
    return [{"center": Camera(video, video.times)}]


def _open(
    place: Path, images: list[Path], poses: Path | None, calibration: Path | None, times: Path | None, rate: float
) -> list[CamerasByView]:
    world_from_camera, intrinsics = read_track(poses, calibration, place.name) if poses else (None, None)
    footage = Images(images) if images else Video(place)
    if isinstance(footage, Video):
        clock = footage.times
    else:
        clock = np.array([row[0] for _, row in read_rows(times, 1)]) if times else np.arange(len(images)) / rate
    return [{"center": Camera(footage, clock, world_from_camera, intrinsics)}]
