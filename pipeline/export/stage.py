"""Links the encoders and a denoiser into one pipeline folder, without loading them."""

import json
from collections.abc import Callable
from pathlib import Path

from codrive.pipeline import layout
from codrive.pipeline.files import link_tree
from codrive.pipeline.params.root import Params
from codrive.pipeline.stages import Context


def run(context: Context) -> None:
    export_model(layout.CHECKPOINTS / "stage5", context.params, layout.MODEL, link_tree)


def export_model(denoiser: Path, params: Params, out: Path, copy_tree: Callable[[Path, Path], object]) -> None:
    for component in layout.ENCODERS.iterdir():
        if component.is_dir() and component.name not in ("scheduler", layout.BACKBONE.name):
            copy_tree(component, out / component.name)
    if (denoiser / layout.ADAPTERS).exists():
        from codrive.pipeline.weights import merge_adapters  # imports torch

        merge_adapters(denoiser, out / "transformer")
    else:
        copy_tree(denoiser, out / "transformer")
    sampler, clips = params.sampler, params.clips
    defaults = sampler.model_dump(exclude={"shift"})
    size = {"frames": clips.frames, "height": clips.height, "width": clips.width}
    transformer = ["codrive.models.transformer", "CoDriveTransformer"]
    _copy_changed("model_index.json", out, transformer=transformer, **defaults, **size)
    _copy_changed("scheduler/scheduler_config.json", out, shift=sampler.shift)


def _copy_changed(config: str, out: Path, **changes: object) -> None:
    (out / config).parent.mkdir(exist_ok=True)
    values = json.loads((layout.ENCODERS / config).read_text()) | changes
    (out / config).write_text(json.dumps(values, indent=2, sort_keys=True))
