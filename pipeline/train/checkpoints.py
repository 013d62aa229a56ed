"""Distributed checkpoints, written in the background. Data order and noise follow from the step, so need no saving."""

import json
import os
import pickle
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from pydantic import BaseModel
from torch import Tensor

from codrive.pipeline.core.errors import UserError, check_version
from codrive.pipeline.train.model import Start
from codrive.pipeline.train.workers import PATIENCE

FORMAT_VERSION = 1
DAMAGED = "{} is damaged. Delete it, and training continues from the one before."
PROGRESS = "progress.json"
COMPLETE = ".metadata"  # torch writes it last, when all workers are done

warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")


class TrainingProgress(BaseModel):
    format_version: int = FORMAT_VERSION
    start: Start
    history: list[dict[str, float]] = []  # an entry for each finished step
    hours: float = 0.0  # of all workers together


def complete_checkpoints(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"step-*/{COMPLETE}"))


def read_progress(checkpoint: Path) -> TrainingProgress:
    try:
        fields = json.loads((checkpoint / PROGRESS).read_bytes())
    except ValueError as error:
        raise UserError(DAMAGED.format(checkpoint)) from error
    check_version(fields["format_version"], FORMAT_VERSION, checkpoint)
    return TrainingProgress.model_validate(fields)


def require_whole(checkpoint: Path) -> None:
    try:
        parts = dcp.FileSystemReader(checkpoint).read_metadata().storage_data.values()
        if any((checkpoint / part.relative_path).stat().st_size < part.offset + part.length for part in parts):
            raise EOFError
    except (pickle.UnpicklingError, EOFError, FileNotFoundError) as error:
        raise UserError(DAMAGED.format(checkpoint)) from error


def load_tensors(checkpoint: Path, tensors: Mapping[str, Tensor], group: Any = None) -> None:
    """In place, however many workers wrote them."""
    try:
        dcp.load(dict(tensors), checkpoint_id=checkpoint, process_group=group)
    except dcp.CheckpointException as error:
        raise UserError(DAMAGED.format(checkpoint)) from error


class Checkpoints:
    def __init__(self, folder: Path, keep: int, tensors: Mapping[str, Tensor]) -> None:
        self.folder = folder
        self.keep = keep
        self.tensors = tensors
        self.leads = not dist.is_initialized() or dist.get_rank() == 0
        # A group of its own, because saving talks to the other workers while training does.
        self.group: Any = dist.new_group(backend="gloo", timeout=PATIENCE) if dist.is_initialized() else None
        self.saving: Any = None

    def restore(self) -> TrainingProgress | None:
        if not (found := complete_checkpoints(self.folder)):
            return None
        require_whole(found[-1])
        load_tensors(found[-1], self.tensors, self.group)
        return read_progress(found[-1])

    def save(self, progress: TrainingProgress) -> None:
        self.finish()
        path = self.folder / f"step-{len(progress.history):08d}"
        if self.leads:
            shutil.rmtree(path, ignore_errors=True)  # a half-written one
            path.mkdir(parents=True)
            with (path / PROGRESS).open("w") as file:
                print(progress.model_dump_json(), file=file, flush=True)
                os.fsync(file.fileno())
        if self.group:
            dist.barrier(self.group)
        # torch's default writer synchronises CUDA in a new thread, which opens a context on GPU 0 from every worker.
        writer = dcp.FileSystemWriter(path, per_thread_copy_ahead=0)
        self.saving = dcp.async_save(dict(self.tensors), storage_writer=writer, process_group=self.group)

    def finish(self, keep: int | None = None) -> None:
        """Wait for the checkpoint in flight, and only then drop the old ones."""
        try:
            if self.saving:
                self.saving.result()
        except dcp.CheckpointException as error:
            cause = next(iter(error.failures.values()))[0]
            raise UserError(f"a checkpoint could not be written to {self.folder}: {cause}") from error
        self.saving = None
        if self.leads:
            kept = complete_checkpoints(self.folder)[-(keep or self.keep) :]
            for path in set(self.folder.glob("step-*")) - set(kept):
                (path / COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(path)
