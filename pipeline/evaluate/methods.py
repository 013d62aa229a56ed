"""Where each row of the table gets its videos, brought to the cases' size and rate."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np

from codrive.pipeline.clips.cropping import Crop, upright_size
from codrive.pipeline.clips.footage import VIDEOS, Footage, Images, Video, first_picture
from codrive.pipeline.clips.format import Clip, Meta
from codrive.pipeline.clips.image_order import numbered_images
from codrive.pipeline.clips.shards import MANIFEST, Row, read_clip, read_manifest
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_hash, visible_files
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.evaluate.psnr import RigVideos, frozen

type Warn = Callable[[str], None]
MOST_STRETCH = 1.15  # generators round sizes to their own grids; beyond this a video was cropped or padded
RECORDED = "recorded"
EXACT = "exact"
FROZEN = "frozen"


@dataclass(frozen=True)
class Method:
    name: str
    folder: Path | None = None  # a set of clips, or ID/a_left.mp4 or ID/a_left/0.png and so on
    cameras: bool | None = None  # whether the generator was given them, if that is known

    @cached_property
    def _rows(self) -> dict[str, Row] | None:
        if self.folder and (self.folder / MANIFEST).exists():
            return {row["id"]: row for row in read_manifest(self.folder).to_pylist()}
        return None

    def stamp(self, clip_id: str, cameras: list[str]) -> str:
        """Identifies this method's videos of a case. It raises if any is missing."""
        if self.folder is None:
            return ""
        if self._rows is None:
            places = [self._place(clip_id, camera) for camera in cameras]
            return digest([file_hash(path) for place in places for path in _images_in(place) or [place]])
        if clip_id not in self._rows:
            raise UserError(f"{self.folder} has no clip {clip_id}.")
        return str(self._rows[clip_id]["shard_hash"])

    def frames(self, case: Clip, recorded: RigVideos, warn: Warn) -> RigVideos:
        if self.folder is None:
            return frozen(recorded) if self.name == FROZEN else recorded
        if self._rows is None:
            videos = [_read(self._place(case.id, camera), case.meta, warn) for camera in case.meta.cameras]
            return np.reshape(videos, recorded.shape)
        frames = read_clip(self.folder, self._rows[case.id]).frames()
        if frames.shape != recorded.shape:
            raise UserError(
                f"{case.id} in {self.folder} has the shape {frames.shape}, and the case has {recorded.shape}."
            )
        return frames

    def _place(self, clip_id: str, camera: str) -> Path:
        """A video, or a folder of images. Where there are both, the images have not been compressed again."""
        folder = Path(str(self.folder), clip_id)
        named = [path for path in sorted(folder.glob("*")) if path.stem.lower() == camera]
        found = [path for path in named if _images_in(path)] or [
            path for path in named if path.suffix.lower() in VIDEOS
        ]
        if not found:
            raise UserError(f"{folder / camera}.mp4 is missing, and there is no folder {camera} of images beside it.")
        if len(found) > 1:
            raise UserError(f"{folder / camera}.mp4 is there in several formats. Keep one.")
        return found[0]


def _images_in(place: Path) -> list[Path]:
    return numbered_images(visible_files(place)) if place.is_dir() else []


def _read(place: Path, meta: Meta, warn: Warn) -> list[np.ndarray]:
    try:
        if place.is_dir():
            images = Images(_images_in(place))
            return _resized(images, _chosen_images(place, len(images), meta.frames, warn), meta)
        video = Video(place)
        return _resized(video, _chosen_frames(place, video.times - video.times[0], meta.frames, warn), meta)
    except (BadRecording, av.FFmpegError) as error:
        raise UserError(f"{place}: {error}") from error


def _chosen_images(folder: Path, count: int, frames: int, warn: Warn) -> list[int]:
    if count < frames:
        raise UserError(f"{folder} has {count} images, and the case has {frames} frames, counting the given one.")
    if count > frames:
        warn(f"{folder} has {count} images and no rate. The first {frames} are taken, as {RATE} Hz")
    return list(range(frames))


def _chosen_frames(path: Path, times: np.ndarray, frames: int, warn: Warn) -> list[int]:
    """The frame that is nearest to each of the case's times."""
    ticks = np.arange(frames) / RATE
    if len(times) == frames:
        # Scripts save at a default rate. Another rate would hardly give the very number of frames.
        if abs(times[-1] - ticks[-1]) > 0.5 / RATE:
            rate = (frames - 1) / times[-1]
            warn(f"{path} has the case's {frames} frames at {rate:.3g} Hz. They are taken as {RATE} Hz")
        return list(range(frames))
    last_interval = min(np.diff(times, prepend=0)[-1], 1 / RATE)
    if times[-1] + last_interval / 2 < ticks[-1] - 1e-6:
        raise UserError(f"{path} ends after {times[-1]:.1f} s, and the case lasts {ticks[-1]:.1f} s.")
    return [int(index) for index in np.searchsorted((times[:-1] + times[1:]) / 2 + 1e-9, ticks)]


def _resized(footage: Footage, indices: list[int], meta: Meta) -> list[np.ndarray]:
    first = first_picture(footage, [0])
    width, height = upright_size(first)
    aspect = width / height * footage.pixel_aspect / (meta.width / meta.height)
    if not 1 / MOST_STRETCH < aspect < MOST_STRETCH:
        raise BadRecording(f"{width}x{height} is not the shape of {meta.width}x{meta.height}")
    whole = Crop(first, (width, height))
    frames = []
    for picture in footage.read(indices):
        if isinstance(picture, BadRecording):
            raise picture
        frames.append(cv2.resize(whole(picture), (meta.width, meta.height), interpolation=cv2.INTER_AREA))
    return frames


def methods_in(*roots: Path) -> list[Method]:
    """The generators whose sets of clips lie in these folders, with the trained model first."""
    folders = [path.parent for root in roots for path in sorted(root.glob(f"*/{MANIFEST}"))]
    folders.sort(key=lambda folder: folder.name != "codrive")
    return [
        Method(folder.name, folder.absolute(), json.loads((folder / layout.METHOD).read_text())["cameras"])
        for folder in folders
    ]
