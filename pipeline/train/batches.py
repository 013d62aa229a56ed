"""A step's tensors: from cached latents where there are some, else encoded here. Noise follows from seed and place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.models.flow import Conditions, Latents, Prompt, flow_times
from codrive.models.pipeline import CoDrivePipeline
from codrive.models.sizes import latent_frames
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_sample
from codrive.pipeline.core import layout
from codrive.pipeline.core.seeds import random_stream, seed_of
from codrive.pipeline.model_io.latents import EncodedClip, Excerpt, member_of
from codrive.pipeline.model_io.loading import load_pipeline
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.runner.stores import open_storage
from codrive.pipeline.train.schedule import TrainingStep


@dataclass(frozen=True)
class TrainingSample:
    clip: EncodedClip | Excerpt
    seed: int


@dataclass(frozen=True)
class TrainingBatch:
    latents: Latents
    noise: Latents
    time: Tensor
    conditions: Conditions


class Loader:
    def __init__(
        self, clips: pa.Table, data: str, encoders: Path, cameras: bool, recipe: Recipe, seed: int, device: torch.device
    ) -> None:
        self.clips = clips
        self.encoders = encoders
        self.cameras = cameras
        self.recipe = recipe
        self.seed = seed
        self.device = device
        self.storage, self.root = open_storage(data)
        self.empty_prompt = Prompt(load_file(encoders / layout.EMPTY_PROMPT.name)["text"])

    @cached_property
    def pipeline(self) -> CoDrivePipeline:
        """Loaded when first needed: a stage whose latents are all cached keeps the memory."""
        return load_pipeline(self.encoders, str(self.device))

    def read(self, step: TrainingStep, place: int) -> TrainingSample:
        """The part that needs no GPU, and may run in a thread."""
        (row,) = self.clips.slice(step.rows[place], 1).to_pylist()
        task = step.task
        shape = step.shape
        random = random_stream(seed := seed_of(self.seed, step.number, place))
        middle = row["views"] // 2
        # In random order, so that the first vehicle is not always the warm-coloured one.
        vehicles = random.permutation(row["vehicles"])[: task.vehicles].tolist()
        view = int(random.integers(row["views"])) if task.views == "any" else middle
        views = slice(None) if task.views == "all" else slice(view, view + 1)
        members = self._members(row | row["latents"]) if row["latents"] and row["latents"]["shard"] else {}
        if member := members.get(member_of(shape.height, shape.width)):
            cached = EncodedClip.from_bytes(member)
            if cached.images is None or view == middle:
                return TrainingSample(cached.part(vehicles, views, latent_frames(shape.frames)), seed)
        clip = Clip.from_sample(self._members(row))
        chosen = range(row["views"])[views]
        return TrainingSample(
            Excerpt.of(clip, row["description"], vehicles, chosen, shape.frames, shape.height, shape.width), seed
        )

    def _members(self, row: Row) -> dict[str, Any]:
        with self.storage.open_input_file(path := f"{self.root}/{row['shard']}") as file:
            return read_sample(file, path, row)

    def batch(self, samples: Sequence[TrainingSample]) -> TrainingBatch:
        drawn = []
        for sample in samples:
            clip = EncodedClip.encode(sample.clip, self.pipeline) if isinstance(sample.clip, Excerpt) else sample.clip
            dropout, quantile = random_stream(sample.seed, "noise").uniform(1e-4, 1 - 1e-4, 2).tolist()
            prompt = self.empty_prompt if dropout < self.recipe.caption_dropout else Prompt(clip.text, clip.glyphs)
            noise = torch.randn(clip.latents.shape, generator=torch.Generator().manual_seed(sample.seed))
            drawn.append((clip, prompt, noise, quantile))
        drawn.sort(key=lambda each: len(each[1].text))  # neighbours with equally long text share an attention call
        clips, prompts, noises, quantiles = zip(*drawn, strict=True)

        def stacked(name: str) -> Any:
            present = getattr(clips[0], name) is not None
            return torch.stack([getattr(clip, name).to(self.device).float() for clip in clips]) if present else None

        latents = stacked("latents")
        cameras = None
        if self.cameras:
            cameras = Cameras(
                *(torch.stack([getattr(clip, name) for clip in clips]) for name in ("world_from_camera", "intrinsics"))
            )
        conditions = Conditions(
            latents[:, :, :, :, :1], prompts, cameras, stacked("reprojected") if cameras else None, stacked("images")
        )
        time = flow_times(torch.tensor(quantiles), self.recipe.shift)
        return TrainingBatch(latents, torch.stack(noises).to(self.device), time.to(self.device), conditions)
