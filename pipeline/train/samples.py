"""Which cameras and frames one sample of a step holds, read from cached latents or from the clip."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from codrive.models.controls import Controls
from codrive.models.sizes import front_view, latent_frames, video_frames
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_sample
from codrive.pipeline.core.seeds import random_stream, seed_of
from codrive.pipeline.model_io.latents import EncodedClip, Excerpt, member_of
from codrive.pipeline.params.training import CausalStage, Recipe, TrainingStage
from codrive.pipeline.runner.stores import open_storage
from codrive.pipeline.train.schedule import GROUPS, TrainingStep


@dataclass(frozen=True)
class Turn:
    """A sample's part in a step of free drives."""

    drive: tuple[int, int]  # its group, and its place in the batch
    seed: int  # the same for the whole step, on every worker


@dataclass(frozen=True)
class TrainingSample:
    cached: EncodedClip | None
    excerpt: Excerpt | None  # if nothing is cached, or the loss needs the boxes or each frame's pose
    latent_times: list[int]  # of the excerpt
    own_steps: int  # of a rollout, before the trained one
    seed: int
    turn: Turn | None = None  # then an excerpt starts a drive, and without one it goes on


class SampleReader:
    """It needs no GPU, and may run in a thread."""

    def __init__(self, clips: pa.Table, data: str, stage: TrainingStage, recipe: Recipe, seed: int) -> None:
        self.clips = clips
        self.stage = stage
        self.recipe = recipe
        self.seed = seed
        self.storage, self.root = open_storage(data)

    def read(self, step: TrainingStep, place: int) -> TrainingSample:
        seed = seed_of(self.seed, step.number, place)
        turn = (
            Turn((step.number % GROUPS, place), seed_of(self.seed, step.number)) if self.stage.longest_drive else None
        )
        if step.age:
            return TrainingSample(None, None, [0, 1], 0, seed, turn)
        (row,) = self.clips.slice(step.rows[place], 1).to_pylist()
        random = random_stream(seed)
        # In random order, so that the first vehicle is not always the warm-coloured one.
        vehicles = random.permutation(row["vehicles"])[: step.task.vehicles].tolist()
        view = int(random.integers(row["views"])) if step.task.views == "any" else front_view(row["views"])
        views = list(range(row["views"])) if step.task.views == "all" else [view]
        latent_times, own_steps = self._latent_times(step, random)
        length = step.shape.frames if turn else video_frames(latent_times[-1] + 1)
        start = int(random.integers(row["frames"] - length + 1)) if self.recipe.random_start else 0
        hidden = random.random(3) < np.array([1, 3, 4]) * self.recipe.actor_dropout

        cached = None if start or own_steps or turn else self._cached(row, step, view)
        excerpt = None
        if cached is None or self.recipe.box_weight or self.recipe.motion_weight:
            members = self._members(row)
            members.pop("truth.npz", None)
            size = step.shape.height, step.shape.width
            frames = range(start, start + length)
            excerpt = Excerpt.of(Clip.from_sample(members), row["description"], vehicles, views, frames, *size)
            controls = excerpt.controls if self.stage.cameras else None
            excerpt = replace(excerpt, controls=controls and _thinned(controls, *hidden))
        if cached is not None:
            cached = cached.of_cameras(vehicles, views).during(latent_times)
        return TrainingSample(cached, excerpt, latent_times, own_steps, seed, turn)

    def _latent_times(self, step: TrainingStep, random: np.random.Generator) -> tuple[list[int], int]:
        later = np.arange(1, latent_frames(step.shape.frames))
        if self.stage.longest_drive:
            return [0, 1], 0
        if isinstance(self.stage, CausalStage):
            # The same on every worker, since each pass through a sharded model needs them all.
            most = min(self.stage.own_steps, len(later) - 1)
            own_steps = int(random_stream(self.seed, step.number, "own steps").integers(most + 1))
            return [own_steps, own_steps + 1], own_steps
        if 0 < self.stage.excerpt < len(later):
            later = np.sort(random.choice(later, self.stage.excerpt, replace=False))
        return [0, *later.tolist()], 0

    def _cached(self, row: Row, step: TrainingStep, view: int) -> EncodedClip | None:
        """None unless it equals what encoding this sample would give, so that the cache changes nothing."""
        if not (row["latents"] and row["latents"]["shard"]):
            return None
        member = self._members(row | row["latents"]).get(member_of(step.shape.height, step.shape.width))
        if not member:
            return None
        cached = EncodedClip.from_bytes(member)
        if cached.images is not None and view != front_view(row["views"]):
            return None
        # A reprojection is made from all of its cameras, and shows the actors that the sample is told of.
        all_cameras = step.task.vehicles == row["vehicles"] and (step.task.views == "all" or row["views"] == 1)
        if cached.reprojected is not None and self.stage.cameras and (self.recipe.actor_dropout or not all_cameras):
            return None
        return cached

    def _members(self, row: Row) -> dict[str, Any]:
        with self.storage.open_input_file(path := f"{self.root}/{row['shard']}") as file:
            return read_sample(file, path, row)


def _thinned(controls: Controls, without_actors: bool, without_colours: bool, without_parked: bool) -> Controls:
    """So that the model also works on scenes in which nobody has labelled these."""
    actors = controls.actors
    if without_actors or not actors:
        return replace(controls, actors=None)
    if without_colours:
        actors = replace(actors, colours=torch.full_like(actors.colours, torch.nan))
    if without_parked:
        actors = actors.only((actors.poses[-1] - actors.poses[0]).norm(dim=1) > 0.1)
    return replace(controls, actors=actors)
