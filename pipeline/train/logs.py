"""Training curves and sample videos, through DVCLive and TensorBoard."""

import io
import logging
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from dvclive import Live
from einops import rearrange
from PIL import Image
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from codrive.models.encoders import Frames
from codrive.pipeline.clips.video import RATE, encode_video

LOG_EVERY = 10


class LiveLog:
    """Writes the mean of every few steps. A resumed run gives it the earlier steps again.

    `results` gets only what repeats from run to run, because it is a stage's output. `live` gets everything.
    """

    def __init__(self, results: Path, live: Path) -> None:
        logging.getLogger("dvclive").setLevel(logging.ERROR)
        self.results, self.live = (Live(str(folder), save_dvc_exp=False, dvcyaml=None) for folder in (results, live))
        self.board = SummaryWriter(str(live / "tensorboard"), purge_step=0)
        self.waiting: dict[tuple[str, bool], list[float]] = defaultdict(list)
        self.steps = 0

    def add(self, values: dict[str, float], speeds: dict[str, float]) -> None:
        self.steps += 1
        for name, value in (values | speeds).items():
            self.waiting[name, name in values].append(value)
        if self.steps % LOG_EVERY == 0:
            self._flush()

    def add_video(self, frames: Frames) -> None:
        tiled = rearrange(frames, "vehicle view time height width c -> time (vehicle height) (view width) c")
        self.live.step = self.steps
        self.live.log_image(f"{self.steps:07d}.png", last := Image.fromarray(tiled[-1]))
        Path(self.live.dir, f"{self.steps:07d}.mp4").write_bytes(encode_video(tiled, crf=20))
        first, *rest = map(Image.fromarray, tiled)
        first.save(gif := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=1000 // RATE, loop=0)
        image = Summary.Image(height=last.height, width=last.width, colorspace=3, encoded_image_string=gif.getvalue())
        self.board.file_writer.add_summary(Summary(value=[Summary.Value(tag="sample", image=image)]), self.steps)

    def close(self, samples: Counter[str]) -> None:
        self._flush()
        self.results.summary["samples"] = dict(sorted(samples.items()))
        self.results.end()
        self.live.end()
        self.board.close()

    def _flush(self) -> None:
        self.results.step = self.live.step = self.steps
        for (name, repeats), values in self.waiting.items():
            self.board.add_scalar(name, fmean(values), self.steps)
            for log in (self.live, self.results)[: 1 + repeats]:
                log.log_metric(name, fmean(values))
        self.live.make_summary()
        self.waiting.clear()
