"""The training loop of every stage. It needs torch alone: a process group, if there is one, is set up outside."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Protocol

import pyarrow.parquet as pq
import torch

from codrive.models.encoders import Frames
from codrive.pipeline.core import progress
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import seed_of
from codrive.pipeline.model_io.pairing import record_encoders
from codrive.pipeline.params.training import CausalStage, Recipe, Training, TrainingStage
from codrive.pipeline.train.batches import Batcher, TrainingBatch
from codrive.pipeline.train.checkpoints import Checkpoints, TrainingProgress
from codrive.pipeline.train.free_drives import FreeDrives
from codrive.pipeline.train.free_loss import FreeLoss
from codrive.pipeline.train.lanes import side_by_side
from codrive.pipeline.train.loss import TrainingLoss
from codrive.pipeline.train.meter import Meter
from codrive.pipeline.train.model import Start, build, save
from codrive.pipeline.train.optimizers import Updater
from codrive.pipeline.train.samples import SampleReader, TrainingSample
from codrive.pipeline.train.schedule import GROUPS, TrainingStep, batches, between_drives, schedule
from codrive.pipeline.train.sequence import sharing_samples
from codrive.pipeline.train.sharding import distribute
from codrive.pipeline.train.workers import TrainingWorkers

STEPS_AHEAD = 2
Reading = list[list[Future[TrainingSample]]]  # by round and place


class TrainingLog(Protocol):
    def add(self, values: dict[str, float], speeds: dict[str, float]) -> None: ...

    def add_video(self, frames: Frames) -> None: ...

    def close(self, samples: Counter[str]) -> None: ...


@dataclass(frozen=True)
class TrainingJob:
    name: str
    stage: TrainingStage
    recipe: Recipe
    training: Training
    start: Start
    selection: Path
    data: str  # the path or URL below which the selection's shards are
    encoders: Path
    checkpoints: Path
    checkpoint_seconds: float
    out: Path
    open_log: Callable[[], TrainingLog]


class Trainer:
    def __init__(self, job: TrainingJob, device: torch.device, threads: ThreadPoolExecutor) -> None:
        self.job = job
        self.threads = threads
        self.seed = seed_of(job.recipe.seed, job.name)
        half = job.recipe.precision == "bf16" or (job.recipe.precision == "auto" and device.type == "cuda")
        self.autocast = partial(torch.autocast, device.type, torch.bfloat16, half)
        shard = partial(distribute, training=job.training, device=device, half=half)
        self.model = build(job.start, device, torch.bfloat16 if half else torch.float32, shard).train()
        self.workers = TrainingWorkers(job.training, self.model.family.heads, device)
        self.updater = Updater(self.model, job.recipe)
        self.meter = Meter(self.model, device, half, self.workers.size)
        self.clips = pq.read_table(job.selection)
        self.reader = SampleReader(self.clips, job.data, job.stage, job.recipe, self.seed)
        self.batcher = Batcher(self.model, job.encoders, job.stage, job.recipe)
        latent_scale = self.model.family.config.get("latent_scale", job.start.latent_scale)
        loss = TrainingLoss(job.recipe, latent_scale, job.encoders, device)
        self.loss_of = loss.of_motion_alone if job.stage.motion_only else loss
        self.drives = None
        if isinstance(job.stage, CausalStage) and job.stage.free_steps and loss.levels:
            weights = job.recipe.box_weight, job.stage.realism
            self.drives = FreeDrives(self.batcher, FreeLoss(loss.levels, self.model.critic, latent_scale, *weights))
        # Threads speed a small model's operations up very little, so on a CPU each takes samples of its own.
        is_small = self.model.config["scratch_aids"] and not job.training.compile and not job.training.recompute
        self.lanes = torch.get_num_threads() if device.type == "cpu" and is_small and self.workers.size == 1 else 1

    def steps(self, first: int = 0) -> Iterator[TrainingStep]:
        """A finished stage that is made longer begins its free drives anew."""
        for step in islice(schedule(self.clips, self.job.stage, self.job.recipe.warmup_steps, self.seed), first, None):
            yield replace(step, age=min(step.age, (step.number - first) // GROUPS))

    def read_ahead(self, steps: Iterable[TrainingStep]) -> Iterator[tuple[TrainingStep, Reading]]:
        queue: deque[tuple[TrainingStep, Reading]] = deque()
        for step in steps:
            rounds = self.workers.share(len(step.rows)).rounds
            queue.append(
                (step, [[self.threads.submit(self.reader.read, step, place) for place in own] for own in rounds])
            )
            if len(queue) > STEPS_AHEAD:
                yield queue.popleft()
        yield from queue

    def loss(self, step: TrainingStep, reading: Reading) -> float:
        """This worker's part of the batch's mean loss. Gradients, if enabled, are left in the model."""
        share = self.workers.share(len(step.rows))
        total = 0.0
        with sharing_samples(self.model, share.group):
            for futures, weight in zip(reading, share.weights, strict=True):
                with self.meter.waiting():
                    samples = [future.result() for future in futures]
                # FSDP averages the gradients over the workers.
                loss_of_samples = partial(self._loss_of_samples, weight * self.workers.size)
                for loss, batch in side_by_side(loss_of_samples, samples, self.lanes, self.updater.weights.values()):
                    if torch.is_grad_enabled():
                        self.meter.count(batch, weight * len(step.rows))
                    total += loss / self.workers.size
        return total

    def _loss_of_samples(self, weight: float, samples: Sequence[TrainingSample]) -> tuple[torch.Tensor, TrainingBatch]:
        if self.drives:
            with self.autocast():
                losses, batch = self.drives.step(samples)
            return weight * losses.sum(), batch
        batch = self.batcher.batch(samples, self.autocast)
        with self.autocast():
            return weight * self.loss_of(self.model, batch).sum(), batch

    def take(self, step: TrainingStep, reading: Reading) -> dict[str, float]:
        (loss,) = self.workers.summed(self.loss(step, reading))
        norm = self.updater.clip_gradients()
        if not math.isfinite(loss + norm):
            clips = ", ".join(self.clips["id"].take(step.rows).to_pylist())
            raise UserError(
                f"{self.job.name}: the loss is not finite at step {step.number + 1}, on {clips}. "
                "Try a lower learning rate."
            )
        self.updater.update(step.number, step.learning_rate)
        return {"loss": loss, "gradient_norm": norm, "learning_rate": step.learning_rate}

    def held_out(self, now: TrainingStep) -> list[TrainingStep]:
        """Validation batches: the same clips, noise and times throughout a phase."""
        stage = self.job.stage
        count = self.job.recipe.validation_clips
        phase = stage.phases[0 if now.number < stage.steps else -1]
        draws = islice(batches(self.clips, "val", stage, phase, self.seed), math.ceil(count / phase.batch))
        return [TrainingStep(-1 - number, *draw, 0.0) for number, draw in enumerate(draws)]

    @torch.no_grad()
    def validate(self, now: TrainingStep) -> dict[str, float]:
        losses = [self.loss(*each) for each in self.read_ahead(self.held_out(now))]
        return {"validation_loss": self.workers.summed(fmean(losses))[0]} if losses else {}

    @torch.no_grad()
    def preview(self, now: TrainingStep) -> Frames:
        """All workers make the same video, since each holds a part of the weights."""
        pipeline = self.batcher.pipeline
        sample = self.reader.read(next(iter(self.held_out(now)), replace(now, number=-1, age=0)), 0)
        generator = torch.Generator().manual_seed(0)
        with sharing_samples(self.model, self.workers.share(1).group):
            batch = self.batcher.batch([sample], self.autocast)
            with self.autocast():
                latents = pipeline.sample(batch.conditions, batch.latents.shape[4], 20, 1, generator)
        return pipeline.decode_video(latents[0])


def train(job: TrainingJob, device: torch.device, stop_requested: Callable[[], bool] = lambda: False) -> bool:
    """Returns whether the stage was finished, rather than stopped and saved."""
    with ThreadPoolExecutor(job.training.loaders) as threads:
        trainer = Trainer(job, device, threads)
        total = job.stage.total_steps
        workers = trainer.workers
        checkpoints = Checkpoints(job.checkpoints, job.training.keep_checkpoints, trainer.updater.state())
        done = checkpoints.restore() or TrainingProgress(start=job.start)
        log = job.open_log() if workers.rank == 0 else None
        saved = time.monotonic()
        for values in done.history if log else []:
            assert log is not None
            log.add(values, {})

        with progress.Progress(f"Training {job.name}", total, len(done.history), quiet=workers.rank > 0) as bar:
            trainer.meter.read()
            for step, reading in trainer.read_ahead(trainer.steps(len(done.history))):
                values = trainer.take(step, reading)
                number = step.number + 1
                seconds, speeds = trainer.meter.read()
                if job.recipe.validate_every and (number % job.recipe.validate_every == 0 or number == total):
                    values |= trainer.validate(step)
                video = trainer.preview(step) if number % (job.training.preview_every or total + 1) == 0 else None
                done.history.append(values)
                done.hours += workers.size * seconds / 3600
                recent = fmean(values["loss"] for values in done.history[-20:])
                bar.advance(f"loss {recent:.4f}, {speeds['tokens_per_second']:,.0f} tokens/s")
                if log:
                    log.add(values, speeds)
                    if video is not None:
                        log.add_video(video)
                stopping, due = workers.summed(stop_requested(), time.monotonic() - saved > job.checkpoint_seconds)
                if number < total and not between_drives(job.stage, number):
                    stopping = due = False
                if stopping or due or number == total:
                    checkpoints.save(done)
                    saved = time.monotonic()
                if stopping:
                    checkpoints.finish()
                    return False
                trainer.meter.read()
    checkpoints.finish(keep=1)  # the last one stays, for training on
    save(trainer.model, trainer.updater.result, job.start, job.out if log else None)
    if log:
        record_encoders(job.out, job.encoders)
        sources = trainer.clips["source"].to_numpy()
        log.close(Counter(source for step in trainer.steps() for source in sources[step.rows]))
    workers.summed(0)  # no worker leaves before the model is written
    return True
