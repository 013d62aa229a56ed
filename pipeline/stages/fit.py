"""Makes the frozen models around the denoiser."""

from functools import partial

from codrive.pipeline.fit.encoders import fit_encoders
from codrive.pipeline.runner.devices import on_model_worker
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    on_model_worker(context.params.runtime, partial(fit_encoders, context.params))
