"""A denoiser from a checkpoint of a stage that may still be training."""

from pathlib import Path

import torch

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import link_tree
from codrive.pipeline.train.checkpoints import complete_checkpoints, load_tensors, read_progress, require_whole
from codrive.pipeline.train.model import build, save
from codrive.pipeline.train.saved_run import SavedRun


def snapshot(stage: str, step: int | None, scratch: Path) -> Path:
    """Write the denoiser of that step, or of the latest, into `scratch`, and return its folder."""
    saved = SavedRun(layout.STATE / f"train-{stage}")
    by_step = {int(path.name.removeprefix("step-")): path for path in complete_checkpoints(saved.checkpoints)}
    if not by_step or (step is not None and step not in by_step):
        raise UserError(f"{stage} has no such checkpoint. It has the steps: {', '.join(map(str, by_step)) or 'none'}.")
    chosen = by_step[step or max(by_step)]
    require_whole(chosen)
    checkpoint = scratch / "checkpoint"
    link_tree(chosen, checkpoint)  # the trainer may prune it meanwhile

    start = read_progress(checkpoint).start.model_copy(update={"workspace": Path.cwd()})
    model = build(start, torch.device("cpu"))
    trained = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
    load_tensors(checkpoint, {f"result.{name}": weight for name, weight in trained.items()})
    save(model, trained, start, scratch / "denoiser")
    return scratch / "denoiser"
