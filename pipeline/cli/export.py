"""`codrive export`: any training stage as a model of its own."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.model_io.export import export_model
from codrive.pipeline.params.root import Params
from codrive.pipeline.train.saved_run import SavedRun
from codrive.pipeline.train.snapshot import snapshot


def export_stage(stage: str, step: int | None, params: Params, out: Path) -> None:
    require_empty(out)
    saved = SavedRun(layout.STATE / f"train-{stage}")
    finished = layout.CHECKPOINTS / stage
    under_way = saved.settings.exists() and not saved.finished.exists()  # under torchrun, an old output is still there
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.STATE, prefix=".") as scratch:
        denoiser = (
            finished if step is None and finished.exists() and not under_way else snapshot(stage, step, Path(scratch))
        )
        # Copies: through a link, a change to the user's folder would reach DVC's cache.
        export_model(denoiser, params, out, partial(shutil.copytree, copy_function=shutil.copyfile))
