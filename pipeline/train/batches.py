"""Which clips each step sees, and their tensors. Both follow from the seed and the step alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from codrive.models.cameras import Cameras
from codrive.models.flow import Conditions, Latents, flow_times
from codrive.pipeline.clips.shards import Row
from codrive.pipeline.latents import EncodedClip
from codrive.pipeline.params.training import Recipe, Stage, Task
from codrive.pipeline.seeds import random_stream, seed_of


def schedule(rows: Sequence[Row], stage: Stage, seed: int) -> Iterator[tuple[Task, list[Row]]]:
    """Every step's task and clips, for all workers together."""
    streams = [
        _epochs([row for row in rows if row["task"] == index], task, stage.batch, seed_of(seed, index))
        for index, task in enumerate(stage.tasks)
    ]
    weights = np.array([task.weight for task in stage.tasks])
    random = random_stream(seed, "tasks")
    while True:
        index = random.choice(len(weights), p=weights / weights.sum())
        yield stage.tasks[index], next(streams[index])


def _epochs(rows: list[Row], task: Task, batch: int, seed: int) -> Iterator[list[Row]]:
    """Each clip once an epoch, in batches of one shape."""
    shapes = defaultdict(list)
    for row in rows:
        shapes[row["frames"], row["height"], row["width"], row["views"] if task.views == "all" else 1].append(row)
    for epoch in count():
        random = random_stream(seed, epoch)
        batches = []
        for alike in shapes.values():
            order = np.resize(random.permutation(len(alike)), (-(-len(alike) // batch), batch))
            batches += [[alike[index] for index in indices] for indices in order]
        yield from (batches[index] for index in random.permutation(len(batches)))


@dataclass(frozen=True)
class Batch:
    latents: Latents
    noise: Latents
    time: Tensor
    conditions: Conditions


@dataclass(frozen=True)
class Loader:
    root: Path
    stage: Stage
    recipe: Recipe
    empty_prompt: Tensor
    seed: int
    device: torch.device

    def load(self, task: Task, rows: list[Row], step: int, places: Sequence[int]) -> Batch:
        """The samples at the given places of a step's batch."""
        # Neighbours with equally long text share an attention call.
        samples = sorted(
            (self._sample(task, rows[place], step, place) for place in places), key=lambda s: len(s["text"])
        )

        def stacked(name: str) -> Tensor:
            return torch.stack([sample[name] for sample in samples])

        latents = stacked("latents").to(self.device).float()
        text = pad_sequence([sample["text"].float() for sample in samples], batch_first=True).to(self.device)
        lengths = torch.tensor([len(sample["text"]) for sample in samples], device=self.device)
        conditions = Conditions(
            first=latents[:, :, :, :, :1],
            text=text,
            text_mask=torch.arange(text.shape[1], device=self.device) < lengths[:, None],
            cameras=Cameras(stacked("world_from_camera"), stacked("intrinsics")) if self.stage.cameras else None,
            reprojected=stacked("reprojected").to(self.device).float() if "reprojected" in samples[0] else None,
        )
        time = flow_times(stacked("quantile"), self.recipe.shift)
        return Batch(latents, stacked("noise").to(self.device), time.to(self.device), conditions)

    def _sample(self, task: Task, row: Row, step: int, place: int) -> dict[str, Tensor]:
        clip = EncodedClip.read(self.root / row["shard"], row["offset"], row["size"])
        random = random_stream(self.seed, step, place)
        # In random order, so that the first vehicle is not always the warm-coloured one.
        vehicles = random.permutation(row["vehicles"])[: task.vehicles].tolist()
        one_view = int(random.integers(row["views"])) if task.views == "any" else row["views"] // 2
        views = slice(None) if task.views == "all" else slice(one_view, one_view + 1)
        latents = clip.latents[vehicles, views]
        sample = {
            "latents": latents,
            "noise": torch.randn(
                latents.shape, generator=torch.Generator().manual_seed(seed_of(self.seed, step, place))
            ),
            "quantile": torch.tensor(random.uniform(1e-4, 1 - 1e-4), dtype=torch.float32),
            "text": self.empty_prompt if random.random() < self.recipe.caption_dropout else clip.text,
        }
        if self.stage.cameras:
            assert clip.world_from_camera is not None and clip.intrinsics is not None  # noqa: PT018
            sample["world_from_camera"] = clip.world_from_camera[:, vehicles, views]
            sample["intrinsics"] = clip.intrinsics[vehicles, views]
            if clip.reprojected is not None:
                sample["reprojected"] = clip.reprojected[vehicles, views]
        return sample
