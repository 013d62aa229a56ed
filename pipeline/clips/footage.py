"""Reading chosen frames of a user's video or images."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import av
import cv2
import numpy as np
from PIL import Image

from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.params.data import MAX_SIDE

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ts", ".webm", ".hevc"}
IMAGES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
# In these containers a packet is a frame and says when it is shown, so frames are listed without decoding.
INDEXED = {"mp4", "matroska"}
REORDERING = 2.0  # seconds by which packets may come out of order
JPEG_MODES = {2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4, 8: cv2.IMREAD_REDUCED_COLOR_8}
Picture = av.VideoFrame | BadRecording  # a frame, or why it cannot be had


class Footage(Protocol):
    @property
    def pixel_aspect(self) -> float: ...

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int], shrink: int = 1) -> Iterator[Picture]:
        """The frames at increasing indices. They may come `shrink` times smaller, where that saves work."""


@dataclass(frozen=True)
class Images:
    files: Sequence[Path | bytes]
    pixel_aspect: float = 1.0

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: Sequence[int], shrink: int = 1) -> Iterator[Picture]:
        for index in indices:
            try:
                yield read_image(self.files[index], shrink)
            except BadRecording as fault:
                yield fault


def read_image(file: Path | bytes, shrink: int = 1) -> av.VideoFrame:
    name = file.name if isinstance(file, Path) else "an image"
    try:
        data = file.read_bytes() if isinstance(file, Path) else file
        header = Image.open(io.BytesIO(data))
    except FileNotFoundError as error:
        raise BadRecording(f"{name} is missing") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BadRecording(f"{name} cannot be read as an image ({type(error).__name__})") from error
    _check_size(*header.size)
    in_decoder = header.format == "JPEG" and shrink > 1 and not (header.width % shrink or header.height % shrink)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), JPEG_MODES[shrink] if in_decoder else cv2.IMREAD_COLOR)
    if pixels is None:
        raise BadRecording(f"{name} is damaged or cut short")
    if shrink > 1 and not in_decoder:
        height, width = (side // shrink for side in pixels.shape[:2])
        pixels = cv2.resize(pixels[: height * shrink, : width * shrink], (width, height), interpolation=cv2.INTER_AREA)
    return av.VideoFrame.from_numpy_buffer(pixels.astype(np.uint8, copy=False), format="bgr24")


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise BadRecording(f"its frames are {width}x{height}, and the limit is {MAX_SIDE} pixels a side")


def _open(path: Path) -> "av.container.InputContainer":
    # A file that is really a playlist must not make FFmpeg fetch anything.
    container = av.open(path.absolute(), "r", options={"protocol_whitelist": "file"})
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise BadRecording("it has no video stream that can be decoded")
    stream = container.streams.video[0]
    _check_size(stream.width, stream.height)
    stream.codec_context.thread_count = 1  # there is a worker for each core
    return container


def _is_indexed(container: "av.container.InputContainer") -> bool:
    return not INDEXED.isdisjoint(container.format.name.split(","))


def video_length(path: Path) -> tuple[float, bool]:
    """Seconds, infinite if the file does not say, and whether parts of it can be read without the rest."""
    with _open(path) as container:
        return container.duration / av.time_base if container.duration else math.inf, _is_indexed(container)


class Video:
    """A video's frames from `start` to `end`, in seconds from its beginning."""

    def __init__(self, path: Path, start: float = 0.0, end: float = math.inf) -> None:
        self.path = path
        with _open(path) as container:
            stream = container.streams.video[0]
            self.indexed = _is_indexed(container)
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            unit = float(stream.time_base or 1)
            origin = stream.start_time or 0
            if self.indexed:
                if start:
                    container.seek(origin + int(start / unit), stream=stream)
                shown = []
                for packet in container.demux(stream):
                    if packet.pts is not None and not packet.is_discard:
                        if (packet.pts - origin) * unit > end + REORDERING:
                            break
                        shown.append(packet.pts)
                stamps = np.unique(np.array(shown, np.int64))
                times = (stamps - origin) * unit
            else:
                known = [frame.pts for frame in container.decode(stream)]
                stamps = np.arange(len(known))
                # AVI lists frames in the order of decoding, and raw streams have no times.
                times = (
                    stamps / float(stream.guessed_rate or 25) if None in known else (np.sort(known) - origin) * unit  # type: ignore[arg-type]
                )
        within = ((times >= start - 1e-6) | (start == 0)) & (times < end)
        self.stamps = stamps[within]
        self.times = times[within]
        if not len(self.times):
            raise BadRecording("it has no frames")

    def __len__(self) -> int:
        return len(self.times)

    def read(self, indices: Sequence[int], shrink: int = 1) -> Iterator[Picture]:
        wanted = self.stamps[list(indices)].tolist()
        decoded = self._decode(wanted, shrink)
        stamp = -math.inf
        frame = None
        for index, target in zip(indices, wanted, strict=True):
            while stamp < target:
                stamp, frame = next(decoded, (math.inf, None))
            found = frame if stamp == target else None
            yield found or BadRecording(f"the frame at {self.times[index]:.1f} s cannot be decoded")

    def _decode(self, wanted: list[int], shrink: int) -> Iterator[tuple[float, av.VideoFrame | None]]:
        """Damage spoils the frames that follow it, so these are None up to the next key frame."""
        with _open(self.path) as container:
            stream = container.streams.video[0]
            needed = set(wanted)
            decoder = stream.codec_context
            # Only H.264 promises that no frame is predicted from one marked as not a reference.
            skipping = self.indexed and decoder.name == "h264"
            # Without "explode", damage is painted over. Shrinking smooths the edges of blocks anyway.
            decoder.options = {"err_detect": "explode"} | (
                {"skip_loop_filter": "noref"} if skipping and shrink > 1 else {}
            )
            if self.indexed and (self.times[0] > 0 or wanted[0] != self.stamps[0]):
                container.seek(wanted[0], stream=stream)
            count = 0
            sound_from = -math.inf
            for packet in container.demux(stream):
                if skipping:
                    decoder.skip_frame = "DEFAULT" if packet.pts in needed or packet.pts is None else "NONREF"
                if packet.is_keyframe and sound_from == math.inf:
                    sound_from = packet.pts or 0
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    if not self.indexed:  # frames are counted, and the count is lost
                        return
                    frames = []
                    sound_from = math.inf
                for frame in frames:
                    stamp = frame.pts or 0 if self.indexed else count
                    yield stamp, frame if stamp >= sound_from and not frame.is_corrupt else None
                    count += 1


def first_picture(footage: Footage, indices: Sequence[int], shrink: int = 1) -> av.VideoFrame:
    """The first of these frames that can be read."""
    faults = []
    for picture in footage.read(indices, shrink):
        if isinstance(picture, av.VideoFrame):
            return picture
        faults.append(picture)
    raise BadRecording(
        f"{faults[0]}, and none of the other {len(faults) - 1} frames can be read" if faults[1:] else faults[0]
    )
