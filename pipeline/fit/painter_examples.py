"""What the painter learns from: the denoiser's videos for training clips, beside their recordings.

From real latents it would learn to trust the denoiser more than it deserves.
"""

from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from jaxtyping import Float
from torch import Tensor

from codrive.models.encoders import to_pixels
from codrive.models.pipeline import CoDrivePipeline
from codrive.pipeline.clips.shards import read_clip
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import Progress
from codrive.pipeline.core.seeds import random_stream, seed_of
from codrive.pipeline.model_io.latents import Excerpt

Example = Float[Tensor, "recorded_and_layers height width"]
FRAMES = 6  # of each view
WINDOW = (96, 160)  # larger frames give a part of this size, which bounds the memory


def sampled_examples(pipeline: CoDrivePipeline, selection: Path, count: int, seed: int) -> list[Example]:
    clips = pq.read_table(selection).filter(
        (pc.field("split") == "train") & pc.field("posed") & (pc.field("frames") > 1)
    )
    if not clips:
        raise UserError("the painter is fitted on the posed clips of train.stage5's tasks, and there are none.")
    random = random_stream(seed, "painter")
    examples = []
    rows = clips.take(random.permutation(len(clips))[:count]).to_pylist()
    with Progress("Sampling for the painter", len(rows)) as progress:
        for row in rows:
            size = min(row["frames"], pipeline.config["frames"]), pipeline.config["height"], pipeline.config["width"]
            rig = range(row["vehicles"]), range(row["views"])
            excerpt = Excerpt.of(read_clip(layout.DATA, row), row["description"], *rig, *size)
            for frames in _frames_of_views(pipeline, excerpt, seed_of(seed, row["id"])):
                for time in random.permutation(len(frames))[:FRAMES]:
                    top, left = (
                        random.integers(max(side - most, 0) + 1) for side, most in zip(size[1:], WINDOW, strict=True)
                    )
                    examples.append(frames[time, :, top : top + WINDOW[0], left : left + WINDOW[1]].half().cpu())
            progress.advance()
    return examples


def _frames_of_views(pipeline: CoDrivePipeline, excerpt: Excerpt, seed: int) -> list[Tensor]:
    assert excerpt.cameras is not None
    pixels = to_pixels(excerpt.frames, pipeline.device)
    draft = pipeline.draft(
        pixels[:, :, :, :1], excerpt.cameras, excerpt.description, generator=torch.Generator().manual_seed(seed)
    )
    recorded = pixels[:, :, :, 1:].flatten(0, 1).transpose(1, 2)
    return [torch.cat(pair, dim=1) for pair in zip(recorded, pipeline.painter_inputs(draft), strict=True)]
