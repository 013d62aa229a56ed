"""A denoiser from a checkpoint of a stage that may still be training."""

from pathlib import Path

import torch

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import link_tree
from codrive.pipeline.train.checkpoints import complete_checkpoints, load_tensors, read_progress, require_whole
from codrive.pipeline.train.ledger import Ledger
from codrive.pipeline.train.model import build, save


def snapshot(stage: str, step: int | None, scratch: Path) -> Path:
    found = {
        int(path.name.removeprefix("step-")): path
        for path in complete_checkpoints(Ledger(layout.STATE / f"train-{stage}").checkpoints)
    }
    if not found or (step is not None and step not in found):
        raise UserError(f"{stage} has no such checkpoint. It has the steps: {', '.join(map(str, found)) or 'none'}.")
    require_whole(chosen := found[step or max(found)])
    link_tree(chosen, checkpoint := scratch / "checkpoint")  # the trainer may prune it meanwhile
    start = read_progress(checkpoint).start.model_copy(update={"workspace": Path.cwd()})
    model = build(start, torch.device("cpu"))
    trained = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
    load_tensors(checkpoint, {f"result.{name}": weight for name, weight in trained.items()})
    save(model, trained, start, scratch / "denoiser")
    return scratch / "denoiser"
