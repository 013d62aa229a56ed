"""Fits the small evaluator on simulated training clips.

It is a network of its own: one that both conditioned and scored the model would forgive its own mistakes.
"""

from functools import partial

from codrive.pipeline.core import layout
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import on_model_worker
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    params = context.params
    if not params.evaluate.uses_small:
        layout.PERCEPTION.mkdir(parents=True)
        (layout.PERCEPTION / "unused").touch()  # DVC warns of empty outputs
        return
    on_model_worker(params.runtime, partial(_fit, params))


def _fit(params: Params, device: str) -> None:
    # Imported late, since torch takes seconds to load.
    from codrive.pipeline.fit.depth import simulated_training_clips
    from codrive.pipeline.fit.perception import fit_perception

    clips = simulated_training_clips(params.encoders.fit_clips)
    fit_perception(clips, params.perception, device).save_pretrained(layout.PERCEPTION)
