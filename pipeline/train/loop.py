"""The training loop of every stage. It needs torch alone: a process group, if there is one, is set up outside."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Protocol

import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn.parallel import DistributedDataParallel

from codrive.models.flow import flow_loss
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.errors import UserError
from codrive.pipeline.params.training import Recipe, Stage
from codrive.pipeline.progress import Progress
from codrive.pipeline.seeds import seed_of
from codrive.pipeline.train import resume
from codrive.pipeline.train.batches import Loader, schedule
from codrive.pipeline.train.optimizers import learning_rate, make_optimizers


class Log(Protocol):
    def add(self, values: dict[str, float]) -> None: ...

    def close(self, samples: Counter[str]) -> None: ...


@dataclass(frozen=True)
class Job:
    name: str
    stage: Stage
    recipe: Recipe
    start: Callable[[], CoDriveTransformer]
    selection: Path
    latents: Path
    empty_prompt: Path
    checkpoint: Path  # where an interrupted run continues from
    checkpoint_seconds: float
    out: Path
    open_log: Callable[[], Log]


def train(job: Job, device: torch.device, stop_requested: Callable[[], bool] = lambda: False) -> bool:
    """Returns whether the stage was finished, rather than stopped and saved."""
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    stage, seed = job.stage, seed_of(job.recipe.seed, job.name)
    model = job.start().to(device).train()
    optimizers = make_optimizers(model, job.recipe)
    history = resume.load(job.checkpoint, model, optimizers)
    network = DistributedDataParallel(model, find_unused_parameters=True) if workers > 1 else model
    loader = Loader(job.latents, stage, job.recipe, load_file(job.empty_prompt)["text"], seed, device)
    # A worker that the batch has no sample for repeats one with weight 0, to keep in step with the others.
    places = range(rank, stage.batch, workers)
    weight = len(places) / stage.batch
    log = job.open_log() if rank == 0 else None
    samples: Counter[str] = Counter()
    saved = time.monotonic()

    with Progress(f"Training {job.name}", stage.steps, len(history), quiet=rank > 0) as progress:
        for step, (task, rows) in enumerate(
            islice(schedule(pq.read_table(job.selection).to_pylist(), stage, seed), stage.steps)
        ):
            samples.update(row["source"] for row in rows)
            if step == len(history):
                started = time.monotonic()
                batch = loader.load(task, rows, step, places or [0])
                with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                    loss = weight * flow_loss(network, batch.latents, batch.noise, batch.time, batch.conditions).mean()
                (workers * loss).backward()
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), job.recipe.clip_norm).item()
                total_loss, stopping = _summed([loss.item(), stop_requested()], device)
                if not abs(total_loss + norm) < float("inf"):
                    clips = ", ".join(row["id"] for row in rows)
                    raise UserError(
                        f"{job.name}: the loss is not finite at step {step + 1}, on {clips}. Try a lower learning rate."
                    )
                rate = learning_rate(step, stage, job.recipe)
                _update(optimizers, rate)
                tokens = stage.batch * batch.latents[0, :, :, 0].numel()
                # Shown, not logged: the logs are outputs, whose bytes must repeat.
                speed = tokens / (time.monotonic() - started)
                history.append({"loss": total_loss, "gradient_norm": norm, "learning_rate": rate})
                recent = fmean(values["loss"] for values in history[-20:])
                progress.advance(f"loss {recent:.4f}, {speed:,.0f} tokens/s")
                if rank == 0 and (stopping or time.monotonic() - saved > job.checkpoint_seconds):
                    resume.save(job.checkpoint, model, optimizers, history)
                    saved = time.monotonic()
                if stopping:
                    return False
            if log:
                log.add(history[step])
    if log:
        model.save_pretrained(job.out)
        log.close(samples)
    return True


def _update(optimizers: list[torch.optim.Optimizer], rate: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate * group["share"]
        optimizer.step()
        optimizer.zero_grad()


def _summed(values: list[float], device: torch.device) -> list[float]:
    total = torch.tensor(values, dtype=torch.float64, device=device)
    if dist.is_initialized():
        dist.all_reduce(total)
    return total.tolist()
