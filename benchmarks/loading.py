"""An epoch of cached latents through the trainer's loader, against WebDataset's on the same shards. One thread each.

Both sides shuffle the clips and the order of their vehicles. Only ours checks each clip's CRC.
"""

import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import torch
from webdataset import WebDataset

from benchmarks.drives import quick_with
from benchmarks.measure import Result, race
from codrive.pipeline.clips.shards import PLACE, read_manifest, write_indexed_shard
from codrive.pipeline.model_io.latents import EncodedClip, member_of
from codrive.pipeline.train.samples import SampleReader
from codrive.pipeline.train.schedule import schedule

SHARD = 24
TRAIN = quick_with().train


def write_latents(folder: Path, clips: int, latent: tuple[int, int, int, int], text: tuple[int, int]) -> pa.Table:
    """The selection that lists them."""
    frames = 4 * latent[1] - 3
    height = 16 * latent[2]
    width = 16 * latent[3]
    facts = {"frames": frames, "height": height, "width": width, "vehicles": 2, "views": 3, "split": "train"}
    poses = torch.rand(latent[1], 2, 3, 4, 4).double()
    lenses = torch.rand(2, 3, 3, 3).double()
    rows = []
    for first in range(0, clips, SHARD):
        samples = []
        for id in map(str, range(first, first + SHARD)):
            clip = EncodedClip(
                torch.randn(2, 3, *latent).half(), torch.randn(text).bfloat16(), None, None, poses, lenses
            )
            samples.append((facts | {"id": id}, {"__key__": id, member_of(height, width): clip.to_bytes()}))
        write_indexed_shard(folder, str(first), samples)
        rows += read_manifest(folder).to_pylist()
    return pa.Table.from_pylist([row | {"task": 0, "latents": {key: row[key] for key in PLACE}} for row in rows])


def with_ours(folder: Path, clips: pa.Table) -> Iterator[torch.Tensor]:
    stage = TRAIN.stage4.model_copy(update={"steps": len(clips), "batch": 1, "excerpt": 0})
    recipe = TRAIN.recipe.model_copy(update={"random_start": False, "box_weight": 0})
    reader = SampleReader(clips, str(folder), stage, recipe, 0)
    for step in schedule(clips, stage, 0, 0):
        clip = reader.read(step, 0).cached
        assert isinstance(clip, EncodedClip)
        yield clip.latents


def with_webdataset(folder: Path) -> Iterator[torch.Tensor]:
    for sample in WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=100).shuffle(SHARD):
        clip = next(EncodedClip.from_bytes(member) for name, member in sample.items() if name.endswith(".safetensors"))
        yield clip.of_cameras(random.sample(range(2), 2), [0, 1, 2]).latents


def run() -> Iterator[Result]:
    torch.set_num_threads(1)
    for count, latent, text in ((960, (64, 5, 6, 10), (12, 384)), (144, (32, 21, 24, 40), (100, 3584))):
        with tempfile.TemporaryDirectory() as scratch:
            clips = write_latents(folder := Path(scratch), count, latent, text)
            rivals = partial(with_ours, folder, clips), partial(with_webdataset, folder)
            ours, theirs = (
                sorted(latents.max(dim=0).values.float().sum().item() for latents in rival()) for rival in rivals
            )
            assert ours == theirs
            name = f"training input, {count} clips of {clips['size'][0].as_py() / 1e6:.1f} MB"
            yield from race(name, partial(drain, rivals[0]), partial(drain, rivals[1]), target=1, rounds=5)


def drain(epoch: "partial[Iterator[torch.Tensor]]") -> None:
    for _ in epoch():
        pass
