"""Links the encoders and the last stage's denoiser into one pipeline folder, without loading them."""

import json
from pathlib import Path

from codrive.pipeline import layout
from codrive.pipeline.files import link_tree
from codrive.pipeline.params.training import Train
from codrive.pipeline.stages import Context


def run(context: Context) -> None:
    sampler, clips = context.params.sampler, context.params.clips
    size = {"frames": clips.frames, "height": clips.height, "width": clips.width}
    for component in layout.ENCODERS.iterdir():
        if component.is_dir() and component.name != "scheduler":
            link_tree(component, layout.MODEL / component.name)
    link_tree(layout.CHECKPOINTS / list(Train.model_fields)[-1], layout.MODEL / "transformer")
    transformer = ["codrive.models.transformer", "CoDriveTransformer"]
    _copy_changed(
        Path("model_index.json"), transformer=transformer, steps=sampler.steps, guidance=sampler.guidance, **size
    )
    _copy_changed(Path("scheduler/scheduler_config.json"), shift=sampler.shift)


def _copy_changed(config: Path, **changes: object) -> None:
    (layout.MODEL / config).parent.mkdir(exist_ok=True)
    values = json.loads((layout.ENCODERS / config).read_text()) | changes
    (layout.MODEL / config).write_text(json.dumps(values, indent=2, sort_keys=True))
