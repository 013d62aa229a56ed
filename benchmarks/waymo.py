"""A made-up Waymo segment to clips, against parsing whole records and decoding whole images. One thread each.

The baseline undistorts, crops and scales with OpenCV, encodes as we do, and is spared our checks of the pictures.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.drives import flight
from benchmarks.measure import Result, race
from codrive.pipeline.clips.projection import pinhole
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import decode_video, encode_video
from codrive.pipeline.ingest.readers.waymo_records import (
    BOX_FIELDS,
    MESSAGES,
    Messages,
    checksum,
    frame_class,
    read_frames,
)
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.simulate.rig import transform

WHOLE: Messages = MESSAGES | {
    "Laser": {"first_return": (2, "bytes"), "second_return": (3, "bytes")},
    "Frame": MESSAGES["Frame"] | {"lasers": (5, ["Laser"])},
}
LENS = (2060.0, 2060.0, 959.5, 639.5, 0.04, -0.33, 0.001, 0.0, 0.0)
YAWS = {1: 0, 2: 45, 3: -45, 4: 90, 5: -90}


def write_segment(path: Path, frames: int) -> None:
    """Five cameras and lidar, in records of about the real size."""
    message = frame_class(WHOLE)
    random = np.random.default_rng(0)
    times = np.arange(frames) / 10

    def pose(yaw: float, ahead: float, up: float) -> dict[str, list[float]]:
        return {"values": transform(np.radians(yaw), np.zeros(1), np.array([ahead, 0, up])).ravel().tolist()}

    mounts = [{"camera": camera, "intrinsic": LENS, "extrinsic": pose(yaw, 1.5, 2.1)} for camera, yaw in YAWS.items()]
    lasers = [{"first_return": random.bytes(500_000), "second_return": random.bytes(100_000)}] * 5
    boxes = [dict(zip(BOX_FIELDS, 1 + random.random(7), strict=True)) for _ in range(100)]
    labels = [{"box": box, "kind": 1, "id": str(number)} for number, box in enumerate(boxes)]
    with path.open("wb") as file:
        for time, pixels in zip(times, flight(1280, 1920, times), strict=True):
            shot = {"jpeg": cv2.imencode(".jpg", pixels)[1].tobytes(), "pose": pose(0, 8 * time, 0), "time": time}
            images = [shot | {"camera": camera} for camera in YAWS]
            record = message(
                context={"calibrations": mounts},
                images=images,
                lasers=lasers,
                labels=labels,
                pose=shot["pose"],
                microseconds=round(time * 1e6),
            )
            for part in (record.ByteSize().to_bytes(8, "little"), record.SerializeToString()):
                file.write(part + checksum(part))


def with_ours(segment: Path, size: ClipSize, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    ingest({"waymo": Source(kind="waymo", root=segment)}, size, out, out / "store", "", workers=1)


def with_whole_images(segment: Path, size: ClipSize, out: Path) -> None:
    lens = pinhole(*LENS[:4])
    videos = defaultdict(list)
    maps = cv2.initUndistortRectifyMap(lens, np.array(LENS[4:]), np.eye(3), lens, (1920, 1280), cv2.CV_16SC2)
    for frame in read_frames(segment, WHOLE):
        for image in frame.images[:3]:
            pixels = cv2.imdecode(np.frombuffer(image.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
            assert pixels is not None
            straight = cv2.remap(pixels, maps[0][64:-64], maps[1][64:-64], cv2.INTER_LINEAR)
            videos[image.camera].append(cv2.resize(straight, (size.width, size.height), interpolation=cv2.INTER_AREA))
            if len(videos[image.camera]) == size.frames:
                (out / f"{image.camera}.mp4").write_bytes(encode_video(videos.pop(image.camera), size.crf))


def run() -> Iterator[Result]:
    cv2.setNumThreads(1)
    for clips, frames, height, width in ((1, 61, 192, 320), (2, 81, 384, 640)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            size = ClipSize(frames=frames, height=height, width=width, crf=16)
            write_segment(segment := folder / "segment.tfrecord", clips * frames)
            yield from race(
                f"Waymo ingest, {clips * frames} frames to {height}x{width}",
                partial(with_ours, segment, size, folder / "ours"),
                partial(with_whole_images, segment, size, folder),
                target=2,
            )
            *_, last = read_clips(folder / "ours")
            assert cv2.PSNR(last.frames()[0, 1].ravel(), decode_video((folder / "1.mp4").read_bytes()).ravel()) > 35
