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

from benchmarks.measure import Result, seconds
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import RATE, SHORTCUTS, decode_video
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.params.data import ClipSize, Source

SIZE = ClipSize(frames=81, height=384, width=640, crf=16)
LENGTH = 58  # seconds
FFMPEG = ["ffmpeg", "-loglevel", "error", "-y"]
TAGS = ["-colorspace", "bt709", "-color_range", "tv"]


def write_drive(path: Path, height: int, rate: int) -> None:
    """Flying over a textured plane, encoded as video sites do: B-frames, and a key frame every five seconds."""
    random, width = np.random.default_rng(0), height * 16 // 9
    layers = [cv2.resize(random.random((side, side, 3), np.float32), (2048, 2048)) for side in (8, 32, 128, 512)]
    ground = (255 * np.average(layers, axis=0, weights=[4, 2, 1, 1])).astype(np.uint8)
    source = ["-f", "rawvideo", "-pix_fmt", "bgr24", "-s", f"{width}x{height}", "-r", str(rate), "-i", "-"]
    encoder = ["-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "23", "-g", str(5 * rate), *TAGS]
    with subprocess.Popen([*FFMPEG, *source, *encoder, path], stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for time in np.arange(LENGTH * rate) / rate:
            ground_from_image = np.array([[1, 0, -width / 2], [0, 0, height], [0, 1 / 700, height / 1400]])
            moved = np.array([[1, 0, 90 * np.sin(time / 3)], [0, 1, 60 * time], [0, 0, 1]]) @ ground_from_image
            flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            ffmpeg.stdin.write(
                cv2.warpPerspective(ground, moved, (width, height), None, flags, cv2.BORDER_REFLECT).data
            )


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
                fast, slow, tuned = seconds(
                    partial(with_ours, video, stride, folder / "ours"), plain, partial(plain, tuned=True), rounds=3
                )
                clips = list(read_clips(folder / "ours"))
                with_ffmpeg(video, rate, starts[-1:], folder, crf=0)
                exact, theirs = (
                    decode_video((folder / f"{starts[-1]}-{crf}.mp4").read_bytes()) for crf in (0, SIZE.crf)
                )
                quality = [cv2.PSNR(exact.ravel(), frames.ravel()) for frames in (clips[-1].frames(), theirs)]
                assert len(clips) == len(starts)
                assert quality[0] > quality[1] - 0.2, quality
                name = f"cutting {height}p{rate}, a clip every {stride} frames"
                yield Result(name, fast, slow, "s", target=2)
                yield Result(f"{name}, ffmpeg given our encoder settings", fast, tuned, "s", target=None)
