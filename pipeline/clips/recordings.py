"""A recording's frames in order, and their reduction to the clips' rate and size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from jaxtyping import Float64, UInt8

from codrive.pipeline.clips.video import EXACT, RATE
from codrive.pipeline.errors import BadRecording
from codrive.pipeline.params.data import MAX_SIDE

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ts", ".webm", ".hevc"}
TOLERANCE = 0.06  # seconds between a tick and its frame; beyond it there is a gap in the recording
LONGEST_PAUSE = 2.0  # seconds; after more the clock starts again, rather than tick through hours of nothing


@dataclass(frozen=True)
class Frame:
    index: int
    time: float
    load: Callable[[], av.VideoFrame]  # images that no clip needs are never read
    pixel_aspect: float = 1.0


def image_frames(paths: Sequence[Path], times: Sequence[float]) -> Iterator[Frame]:
    return (Frame(index, times[index], partial(read_image, path)) for index, path in enumerate(paths))


def video_frames(path: Path) -> Iterator[Frame]:
    with av.open(path, "r") as container:
        if not container.streams.video:
            raise BadRecording("it has no video stream")
        stream = container.streams.video[0]
        _check_size(stream.width, stream.height)
        for index, frame in enumerate(container.decode(stream)):
            time = frame.time if frame.pts is not None else index / float(stream.guessed_rate or RATE)
            yield Frame(index, time, partial(_identity, frame), float(stream.sample_aspect_ratio or 1))


def _identity(frame: av.VideoFrame) -> av.VideoFrame:
    return frame


def read_image(path: Path) -> av.VideoFrame:
    pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise BadRecording(f"{path.name} is missing, or cannot be read as an image")
    _check_size(pixels.shape[1], pixels.shape[0])
    return av.VideoFrame.from_ndarray(pixels.astype(np.uint8, copy=False), format="rgb24")


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise BadRecording(f"its frames are {width}x{height}, and the limit is {MAX_SIDE} pixels a side")


def nearest_frames(frames: Iterator[Frame]) -> Iterator[tuple[float, Frame]]:
    """Each tick of the clips' clock, which starts at the first frame, and the frame nearest to it."""
    previous = next(frames, None)
    if previous is None:
        raise BadRecording("it has no frames")
    start, tick, interval = previous.time, 1, 0.0
    yield start, previous
    for frame in frames:
        if (interval := frame.time - previous.time) > LONGEST_PAUSE:
            start, tick = frame.time, 0
        while (now := start + tick / RATE) <= frame.time + 1e-6:
            yield now, previous if now - previous.time <= frame.time - now else frame
            tick += 1
        previous = frame
    if start + tick / RATE - previous.time <= min(interval, 1 / RATE) / 2:
        yield start + tick / RATE, previous


def at_clip_rate(frames: Iterator[Frame]) -> Iterator[Frame | None]:
    """For training: no frame is used twice, and None marks a gap in the recording."""
    used, expected = -1, None
    for tick, frame in nearest_frames(frames):
        fits = abs(frame.time - tick) <= TOLERANCE and frame.index != used
        if not fits or (expected is not None and abs(tick - expected) > TOLERANCE):
            yield None
        if fits:
            used = frame.index
            yield frame
        expected = tick + 1 / RATE


@dataclass(frozen=True)
class Crop:
    """Scale, then cut around the principal point, which equation 5 assumes to be the image's centre."""

    source: tuple[int, int]  # all pairs are width and height, of the upright image
    scaled: tuple[int, int]
    corner: tuple[int, int]
    size: tuple[int, int]
    converter: VideoReformatter

    @classmethod
    def around(
        cls, frame: av.VideoFrame, pixel_aspect: float, intrinsics: np.ndarray | None, size: tuple[int, int]
    ) -> Self:
        source = np.array(_upright(frame, (frame.width, frame.height)))
        stretch = np.array(_upright(frame, (pixel_aspect, 1.0)))
        centre = source / 2 if intrinsics is None else intrinsics[:2, 2]
        reach = np.minimum(centre, source - centre)
        if (reach < source / 8).any():
            raise BadRecording(
                f"calib.txt puts the principal point at ({centre[0]:.0f}, {centre[1]:.0f}), which does not fit "
                f"frames of {source[0]}x{source[1]}. Were they resized?"
            )
        scale = (np.array(size) / 2 / (reach * stretch)).max()
        scaled = np.array([math.ceil(side - 1e-6) for side in source * stretch * scale])
        corner = np.clip(np.round(centre * scaled / source - np.array(size) / 2), 0, scaled - size).astype(int)
        return cls(tuple(source.tolist()), tuple(scaled.tolist()), tuple(corner.tolist()), size, VideoReformatter())

    @classmethod
    def whole(cls, frame: av.VideoFrame) -> Self:
        width, height = map(int, _upright(frame, (frame.width, frame.height)))
        return cls.around(frame, 1.0, None, (width, height))

    def intrinsics(self, original: Float64[np.ndarray, "3 3"]) -> Float64[np.ndarray, "3 3"]:
        scale_x, scale_y = np.divide(self.scaled, self.source)
        return np.asarray(
            np.array([[scale_x, 0, -self.corner[0]], [0, scale_y, -self.corner[1]], [0, 0, 1]]) @ original
        )

    def __call__(self, frame: av.VideoFrame) -> UInt8[np.ndarray, "height width 3"]:
        if _upright(frame, (frame.width, frame.height)) != self.source:
            raise BadRecording(
                f"its frames change size, from {self.source[0]}x{self.source[1]} to {frame.width}x{frame.height}"
            )
        width, height = map(int, _upright(frame, self.scaled))
        flags = EXACT & ~Interpolation.BILINEAR | Interpolation.AREA
        pixels = self.converter.reformat(frame, width, height, "rgb24", interpolation=flags, threads=1).to_ndarray()
        (left, top), (width, height) = self.corner, self.size
        return np.rot90(pixels, frame.rotation // 90)[top : top + height, left : left + width].copy()


def _upright(frame: av.VideoFrame, pair: tuple[float, float]) -> tuple[float, float]:
    return pair[::-1] if frame.rotation % 180 else pair
