"""Reading chosen frames of a user's video or images."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import av
import av.format
import cv2
import numpy as np
from PIL import Image

from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.params.data import MAX_SIDE

VIDEOS = {
    *(".3gp", ".asf", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mxf", ".ogv", ".webm", ".wmv", ".y4m"),
    *(".m2t", ".m2ts", ".mpeg", ".mpg", ".mts", ".ts", ".vob"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),  # raw streams, in no container
}
IMAGES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
# In these containers a packet is a frame and says when it is shown, so frames are listed without decoding.
INDEXED = {"mp4", "matroska"}
REORDERING = 2.0  # seconds by which packets may come out of order
RESTART = 5.0  # seconds; a clock that goes back by more has restarted, and such a gap is put in its place
STRICT = {"err_detect": "explode"}  # without it, a decoder paints over damage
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


def _open(path: Path, **options: str) -> "av.container.InputContainer":
    # A file that is really a playlist must not make FFmpeg fetch anything.
    container = av.open(path.absolute(), "r", options={"protocol_whitelist": "file", **options})
    if not container.streams.video or container.streams.video[0].cctx is None:
        raise BadRecording("it has no video stream that can be decoded")
    stream = container.streams.video[0]
    _check_size(stream.cctx.width, stream.cctx.height)
    stream.cctx.thread_count = 1  # there is a worker for each core
    return container


def _is_indexed(container: "av.container.InputContainer") -> bool:
    return not INDEXED.isdisjoint(container.format.name.split(","))


def video_length(path: Path) -> tuple[float, bool]:
    """Seconds, infinite if the file does not say, and whether parts of it can be read without the rest."""
    with _open(path) as container:
        return container.duration / av.time_base if container.duration else math.inf, _is_indexed(container)


class Video:
    """A video's frames from `start` to `end`, in seconds from its beginning.

    A raw stream may state no rate. It is then taken to have `fallback_rate`, and `is_timed` is False.
    """

    def __init__(self, path: Path, start: float = 0.0, end: float = math.inf, fallback_rate: float = 25.0) -> None:
        self.path = path
        self.is_timed = True
        with _open(path) as container:
            stream = container.streams.video[0]
            self.indexed = _is_indexed(container)
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            unit = float(stream.time_base or 1)
            origin = stream.start_time or 0
            if self.indexed:
                stamps = _shown_stamps(container, start, end)
                times = (stamps - origin) * unit
            else:
                known = [pts for pts, _ in _frames_in_order(container)]
                stamps = np.arange(len(known))
                if container.format.flags & av.format.Flags.no_timestamps.value:
                    rate = _stated_rate(path)
                    self.is_timed = rate is not None
                    times = stamps / (rate or fallback_rate)
                elif None in known:
                    times = stamps / float(stream.guessed_rate or fallback_rate)
                else:
                    times = _running_clock((np.array(known) - origin) * unit, container.format.name)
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
            if not self.indexed:
                yield from enumerate(frame for _, frame in _frames_in_order(container))
                return
            stream = container.streams.video[0]
            needed = set(wanted)
            decoder = stream.cctx
            # Only H.264 promises that no frame is predicted from one marked as not a reference.
            skipping = decoder.name == "h264"
            # Shrinking smooths the edges of blocks anyway.
            shortcuts: dict[str, Any] = {"skip_loop_filter": "noref"} if skipping and shrink > 1 else {}
            decoder.options = STRICT | shortcuts
            if self.times[0] > 0 or wanted[0] != self.stamps[0]:
                container.seek(wanted[0], stream=stream)
            sound_from = -math.inf
            for packet in container.demux(stream):
                if skipping:
                    decoder.skip_frame = "DEFAULT" if packet.pts in needed or packet.pts is None else "NONREF"
                if packet.is_keyframe and sound_from == math.inf:
                    sound_from = packet.pts or 0
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    frames = []
                    sound_from = math.inf
                for frame in frames:
                    stamp = frame.pts or 0
                    yield stamp, frame if stamp >= sound_from and not frame.is_corrupt else None


def _shown_stamps(container: "av.container.InputContainer", start: float, end: float) -> np.ndarray:
    """When each frame of an indexed video is shown, from a little before `start` to a little after `end`."""
    stream = container.streams.video[0]
    unit = float(stream.time_base or 1)
    origin = stream.start_time or 0
    if start:
        container.seek(origin + int(start / unit), stream=stream)
    shown = []
    for packet in container.demux(stream):
        if packet.pts is not None and not packet.is_discard:
            if (packet.pts - origin) * unit > end + REORDERING:
                break
            shown.append(packet.pts)
    if (np.diff(shown) * unit < -RESTART).any():
        raise BadRecording("its clock restarts, as if two files had been joined byte for byte. Give them one by one")
    return np.unique(np.array(shown, np.int64))


def _frames_in_order(container: "av.container.InputContainer") -> Iterator[tuple[int | None, av.VideoFrame | None]]:
    """Each frame's time stamp, and the frame unless damage has spoilt it. Every pass gives the same frames."""
    stream = container.streams.video[0]
    stream.cctx.options = dict(STRICT)
    spoilt = False
    key_frame_is_coming = False  # the decoder may hold back a key frame from before the damage
    for packet in container.demux(stream):
        key_frame_is_coming |= packet.is_keyframe
        try:
            frames = stream.cctx.decode(packet)
        except av.FFmpegError:
            frames = None
        if frames is None or packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            spoilt = True
            key_frame_is_coming = False
        if frames is None and packet.pts is None and packet.size:
            yield None, None  # without time stamps, only its place tells that a frame is lost
        for frame in frames or []:
            if frame.key_frame and key_frame_is_coming:
                spoilt = False
            yield frame.pts, None if spoilt else frame


def _running_clock(times: np.ndarray, container: str) -> np.ndarray:
    """Times that only increase. Where the clock restarts, as in recordings that were joined, they leave a gap."""
    if container == "avi":  # its stamps are in the order of decoding
        return np.sort(times)
    steps = np.diff(times)
    return np.asarray(times + np.concatenate([[0], np.cumsum(np.where(steps < 0, RESTART - steps, 0))]))


def _stated_rate(path: Path) -> float | None:
    """A raw stream's own rate. Where it has none, FFmpeg reports whichever rate it was told to assume."""
    rates = set()
    for assumed in ("24", "25"):
        with _open(path, framerate=assumed) as container:
            rates.add(container.streams.video[0].guessed_rate)
    return float(rate) if len(rates) == 1 and (rate := rates.pop()) else None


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
