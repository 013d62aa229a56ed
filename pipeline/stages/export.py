"""Links the finished model's parts into outputs/model."""

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import link_tree
from codrive.pipeline.model_io.export import export_model
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    export_model(layout.CHECKPOINTS / "stage6", context.params, layout.MODEL, link_tree)
