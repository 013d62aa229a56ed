"""One of the five stages, starting from the one before. It trains within its state, and links the result out."""

import signal
import sys

from codrive.pipeline.core.progress import say
from codrive.pipeline.runner.devices import device_type
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.train.launch import launch
from codrive.pipeline.train.run import finish_run, open_run


def run(context: Context) -> None:
    runtime = context.params.runtime
    job, saved = open_run(context)
    if not saved.finished.exists():
        if not launch(job, runtime.model_workers, device_type(runtime)):
            say(f"{job.name} is saved. Run again to continue.")
            sys.exit(128 + signal.SIGTERM)
        finish_run(saved)
    saved.publish()
