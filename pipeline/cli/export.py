"""`codrive export`: any training stage as a model of its own."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.core.progress import say
from codrive.pipeline.model_io.export import export_model
from codrive.pipeline.params.root import Params
from codrive.pipeline.train.run import is_wanted
from codrive.pipeline.train.saved_run import SavedRun
from codrive.pipeline.train.snapshot import snapshot


def export_stage(stage: str, step: int | None, params: Params, out: Path) -> None:
    require_empty(out)
    if stage not in params.train.stages:
        raise UserError(f"there is no training stage '{stage}'. Stages: {', '.join(params.train.stages)}.")
    finished = layout.CHECKPOINTS / stage
    saved = SavedRun.of_stage(stage)
    # Beside an output, the checkpoints may be of a newer run under torchrun, or of one that was abandoned.
    checkpoints_count = not finished.exists() or is_wanted(saved, params)
    if step is not None and saved.settings.exists() and not checkpoints_count:
        raise UserError(
            f"the checkpoints of {stage} are of a run with other settings than params.yaml has.\n"
            f"Leave out --step to export {finished}, or put those settings back."
        )
    under_way = checkpoints_count and not saved.finished.exists()
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.STATE, prefix=".") as scratch:
        if step is None and finished.exists() and not under_way:
            say(f"Exporting {finished}")
            denoiser = finished
        else:
            say(f"Exporting a checkpoint of the latest run of {stage}")
            denoiser = snapshot(stage, step, Path(scratch))
        # Copies: through a link, a change to the user's folder would reach DVC's cache.
        export_model(denoiser, params, out, partial(shutil.copytree, copy_function=shutil.copyfile))
