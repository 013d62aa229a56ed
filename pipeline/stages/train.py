"""One training stage, starting from the one before. It trains within its state, and links the result out."""

import json
import signal
import sys
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import link_tree
from codrive.pipeline.core.progress import say
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    if unchanged := _unchanged_denoiser(context):
        link_tree(unchanged, layout.CHECKPOINTS / context.item)
        (logs := layout.LOGS / context.item).mkdir(parents=True)
        (logs / "metrics.json").write_text(json.dumps({"step": 0, "samples": {}}))
        return
    # Imported here: torch takes seconds to load.
    from codrive.pipeline.runner.devices import device_type
    from codrive.pipeline.train.launch import launch
    from codrive.pipeline.train.run import finish_run, open_run

    runtime = context.params.runtime
    job, saved = open_run(context)
    if not saved.finished.exists():
        if not launch(job, runtime.model_workers, device_type(runtime)):
            say(f"{job.name} is saved. Run again to continue.")
            sys.exit(128 + signal.SIGTERM)
        finish_run(saved)
    saved.publish()


def _unchanged_denoiser(context: Context) -> Path | None:
    """The one that a skipped stage hands on as it is, unless saved work of the stage calls for a decision."""
    stages = context.params.train.stages
    stage = stages[context.item]
    if stage.total_steps or stage.start or any(context.state.glob("[!.]*")):
        return None
    position = list(stages).index(context.item)
    previous = layout.CHECKPOINTS / list(stages)[position - 1] if position else layout.BACKBONE
    if not (previous / "config.json").exists():
        return None
    config = json.loads((previous / "config.json").read_bytes())
    options = json.loads((layout.SELECTIONS / f"{context.item}.json").read_bytes())["options"]
    return previous if "backbone" in config and options.items() <= config.items() else None
