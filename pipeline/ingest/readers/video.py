"""Video files and image folders, with the KITTI-style text files beside them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from codrive.pipeline.clips.footage import IMAGES, VIDEOS, Images, Video, video_length
from codrive.pipeline.clips.shards import MANIFEST
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.tables import read_table
from codrive.pipeline.ingest.readers.image_names import in_order, times_from_names
from codrive.pipeline.ingest.readers.kitti import read_track
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording
from codrive.pipeline.params.data import ClipSize, Source

PART = 600  # seconds of a long video that make one unit of work and one shard
# Read as plain video, these datasets would quietly lose their poses.
OTHER_KINDS = {
    "sample_data.json": "nuscenes or openmars",
    "intrinsics.json": "pandaset",
    "rig.yaml": "logs",
}


class TextFiles(NamedTuple):
    poses: Path | None
    calibration: Path | None
    times: Path | None


def scenes(source: Source, size: ClipSize) -> Iterator[RecordedScene]:
    root = source.root
    top = root if root.is_dir() else root.parent
    files = visible_files(root) if root.is_dir() else [root]
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        if path.name in OTHER_KINDS:
            raise UserError(f"{root} holds {path.name}, so its kind is not video but {OTHER_KINDS[path.name]}.")
        if path.suffix.lower() in IMAGES:
            folders[path.parent].append(path)
    videos = [path for path in files if path.suffix.lower() in VIDEOS]
    if not (videos or folders):
        if any(path.name == MANIFEST for path in files):
            raise UserError(f"{root} holds {MANIFEST}, so its kind is not video but clips.")
        raise UserError(
            f"{root} holds no video ({', '.join(sorted(VIDEOS))}) and no images ({', '.join(sorted(IMAGES))})."
        )
    texts = {
        (path.parent, path.name.lower()): path
        for path in (files if root.is_dir() else top.iterdir())
        if path.suffix.lower() == ".txt"
    }
    owners: dict[Path, str] = {}
    read = {*videos, *chain(*folders.values())}
    for place in [*videos, *folders]:
        name = place.relative_to(top).as_posix() if place != top else top.name
        images = folders.get(place, [])
        own = _text_files(place, texts, has_images=bool(images))
        read.update(filter(None, own))
        if not (images or own.poses or own.times):
            yield from video_parts(place, source, size, name=name)
            continue
        for text in filter(None, [] if images else [own.poses, own.times]):
            if owners.setdefault(text, name) != name:
                raise UserError(f"{text} could belong to {owners[text]} or to {name}.\nGive each video its own folder.")
        yield RecordedScene(
            name=name,
            stamp=file_stamps([*(images or [place]), *filter(None, own)], top),
            open=partial(_open, place, images, own, source.image_rate),
            group=own.calibration.relative_to(top).as_posix() if own.calibration else None,
            camera_height=1.65,
        )
    _name_the_unread([path for path in files if path not in read], top)


def _text_files(place: Path, texts: Mapping[tuple[Path, str], Path], has_images: bool) -> TextFiles:
    """KITTI keeps the text files one level above the images, and in its own download poses/00.txt apart."""

    def beside(name: str) -> Path | None:
        return texts.get((place, name)) or texts.get((place.parent, name))

    poses = beside("poses.txt")
    if has_images and not poses and len(place.parents) > 2:
        poses = texts.get((place.parents[2] / "poses", f"{place.parent.name}.txt"))
    return TextFiles(poses, beside("calib.txt"), beside("times.txt") or beside("timestamps.txt"))


def _name_the_unread(files: list[Path], top: Path) -> None:
    by_suffix: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        by_suffix[path.suffix.lower()].append(path.relative_to(top))
    if by_suffix:
        kinds = [f"{own[0]} and {len(own) - 1:,} like it" if own[1:] else str(own[0]) for own in by_suffix.values()]
        say(f"In {top}, these are neither video, images nor their text files, and are passed over: {'; '.join(kinds)}")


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
            open=partial(_open_part, path, *span, source.image_rate),
            whole_span=(head, length - tail) if count > 1 else None,
            part=part,
            starts_within=math.inf if last else step,
            **fields,
        )


def _open_part(path: Path, start: float, end: float, rate: float | None) -> Recording:
    video = Video(path, start, end, rate or RATE)
    return Recording([{"center": RecordedCamera(video, _own_times(video, rate))}])


def _own_times(video: Video, rate: float | None) -> np.ndarray:
    if not (video.is_timed or rate):
        raise BadRecording("it is a raw stream that states no rate. Put a times.txt beside it, or set image_rate")
    return video.times


def _open(place: Path, images: list[Path], texts: TextFiles, rate: float | None) -> Recording:
    images = in_order(images)
    footage = Images(images) if images else Video(place, fallback_rate=rate or RATE)
    if texts.times:
        times = read_table(texts.times, ["time"]).times()
    elif isinstance(footage, Video):
        times = _own_times(footage, rate)
    else:
        times = times_from_names(images, rate or RATE)
    track = read_track(texts.poses, texts.calibration, place.name) if texts.poses else (None, None)
    return Recording([{"center": RecordedCamera(footage, times, *track)}])
