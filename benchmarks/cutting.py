"""Cutting a long video into the paper's clips, against one ffmpeg call for each clip. Each side gets one thread."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.drives import flight
from benchmarks.measure import Result, race, seconds
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import RATE, SHORTCUTS, decode_video
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.params.data import ClipSize, Source

SIZE = ClipSize(frames=81, height=384, width=640, crf=16)
LENGTH = 58  # seconds
FFMPEG = ["ffmpeg", "-loglevel", "error", "-y"]
TAGS = ["-colorspace", "bt709", "-color_range", "tv"]


def write_drive(path: Path, height: int, rate: int) -> None:
    """Encoded as video sites do: B-frames, and a key frame every five seconds."""
    width = height * 16 // 9
    source = ["-f", "rawvideo", "-pix_fmt", "bgr24", "-s", f"{width}x{height}", "-r", str(rate), "-i", "-"]
    encoder = ["-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "23", "-g", str(5 * rate), *TAGS]
    with subprocess.Popen([*FFMPEG, *source, *encoder, path], stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for frame in flight(height, width, np.arange(LENGTH * rate) / rate):
            ffmpeg.stdin.write(frame.data)


def with_ffmpeg(video: Path, rate: int, starts: range, out: Path, crf: int = SIZE.crf, tuned: bool = False) -> None:
    chain = f"framestep={rate // RATE},crop=ih*5/3:ih,scale={SIZE.width}:{SIZE.height}:flags=area"
    for start in starts:
        reading = ["-threads", "1", "-filter_threads", "1", "-ss", str(start / RATE), "-i", str(video), "-vf", chain]
        writing = ["-frames:v", str(SIZE.frames), "-threads", "1", "-preset", "veryfast", "-crf", str(crf), *TAGS]
        writing += ["-x264-params", SHORTCUTS] if tuned else []
        subprocess.run([*FFMPEG, *reading, *writing, out / f"{start}-{crf}{'-tuned' * tuned}.mp4"], check=True)


def with_ours(video: Path, stride: int, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    ingest({"video": Source(root=video, stride=stride)}, SIZE, out, out / "store", "", workers=1)


def run() -> Iterator[Result]:
    if not shutil.which("ffmpeg"):
        sys.exit("error: the cutting benchmark needs the ffmpeg program.")
    for height, rate in ((1080, 30), (720, 60)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_drive(video := folder / "drive.mp4", height, rate)
            for stride in (SIZE.frames, SIZE.frames // 2):
                starts = range(0, LENGTH * RATE - SIZE.frames + 1, stride)
                plain = partial(with_ffmpeg, video, rate, starts, folder)
                name = f"cutting {height}p{rate}, a clip every {stride} frames"
                time, memory = race(name, partial(with_ours, video, stride, folder / "ours"), plain, target=2)
                (tuned,) = seconds(partial(plain, tuned=True), rounds=1)
                clips = list(read_clips(folder / "ours"))
                with_ffmpeg(video, rate, starts[-1:], folder, crf=0)
                exact, theirs = (
                    decode_video((folder / f"{starts[-1]}-{crf}.mp4").read_bytes()) for crf in (0, SIZE.crf)
                )
                quality = [cv2.PSNR(exact.ravel(), frames.ravel()) for frames in (clips[-1].frames(), theirs)]
                assert len(clips) == len(starts)
                assert quality[0] > quality[1] - 0.2, quality
                yield from (time, memory)
                yield Result(f"{name}: time, with our encoder settings for ffmpeg", time.ours, tuned, "s", None)
