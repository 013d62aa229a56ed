"""Links the finished model's parts into outputs/model."""

from codrive.pipeline import layout
from codrive.pipeline.exporting import export_model
from codrive.pipeline.files import link_tree
from codrive.pipeline.stages import Context


def run(context: Context) -> None:
    painter = layout.PAINTER if (layout.PAINTER / "config.json").exists() else None
    export_model(layout.CHECKPOINTS / "stage5", context.params, layout.MODEL, link_tree, painter)
