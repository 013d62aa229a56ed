"""Fits the painter, if the recipe has one."""

import tempfile
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import link_tree
from codrive.pipeline.model_io.export import export_model
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    params = context.params
    if not params.has_painter:
        layout.PAINTER.mkdir(parents=True)
        (layout.PAINTER / "unused").touch()  # DVC warns of empty outputs
        return
    # Imported here: torch takes seconds to load.
    import torch

    from codrive.models.painter import Painter
    from codrive.pipeline.fit.painter import PaintingLoss, fit_painter
    from codrive.pipeline.fit.painter_examples import sampled_examples
    from codrive.pipeline.model_io.loading import load_pipeline
    from codrive.pipeline.runner.devices import device_type

    settings = params.painter
    seed = params.train.recipe.seed
    device = device_type(params.runtime)
    loss = PaintingLoss(settings.perceptual).to(device)
    torch.manual_seed(seed)
    painter = Painter(settings.channels).to(device)
    with tempfile.TemporaryDirectory(dir=context.state) as model:
        export_model(layout.CHECKPOINTS / "stage5", params, Path(model), link_tree)
        pipeline = load_pipeline(Path(model), device)
        pipeline.register_modules(painter=painter)
        examples = sampled_examples(pipeline, layout.SELECTIONS / "stage5.parquet", settings.clips, seed)
    fit_painter(painter, examples, loss, settings.steps, seed)
    painter.save_pretrained(layout.PAINTER)
