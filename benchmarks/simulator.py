"""A shard from the built-in simulator at 384x640, against only drawing and encoding the same scenarios."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import cv2

from benchmarks.drives import cases, sized
from benchmarks.measure import Result, race
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.video import encode_video
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.collection import ShardWorker


def compare(frames: int, count: int, folder: Path) -> Iterator[Result]:
    params = sized(frames, 384, 640)
    videos: list[bytes] = []
    with closing(ShardWorker("builtin", params)) as worker:
        simulator = worker.recorder.simulator
        assert isinstance(simulator, BuiltinSimulator)
        with patch.object(simulator, "film", wraps=simulator.film) as film:

            def draw_and_encode() -> None:
                for call in film.call_args_list:
                    videos.extend(
                        encode_video(view, params.clips.crf) for rig in simulator.draw(call.args[0]) for view in rig
                    )

            yield from race(
                f"simulator, {count} cases of {frames} frames in a new town",
                lambda: worker(cases(f"simulator{frames}", range(count), truth_every=0), folder),
                draw_and_encode,
                target=0.8,
                rounds=1,
            )
    assert {video for clip in read_clips(folder) for video in clip.videos.values()} <= set(videos)


def run() -> Iterator[Result]:
    cv2.setNumThreads(1)
    for frames, count in ((17, 3), (81, 2)):
        with tempfile.TemporaryDirectory() as scratch:
            yield from compare(frames, count, Path(scratch))
