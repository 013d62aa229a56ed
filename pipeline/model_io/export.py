"""Lays the encoders and a denoiser out as one pipeline folder, without loading them."""

import json
from collections.abc import Callable
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.params.root import Params


def export_model(denoiser: Path, params: Params, out: Path, copy_tree: Callable[[Path, Path], object]) -> None:
    for component in layout.ENCODERS.iterdir():
        if component.is_dir() and component.name not in ("scheduler", layout.BACKBONE.name):
            copy_tree(component, out / component.name)
    if (denoiser / layout.ADAPTERS).exists():
        from codrive.pipeline.model_io.weights import merge_adapters  # imports torch

        merge_adapters(denoiser, out / "transformer")
    else:
        copy_tree(denoiser, out / "transformer")
    sampler = params.sampler
    defaults = sampler.model_dump(exclude={"shift"})
    size = {"frames": params.clips.frames, "height": params.clips.height, "width": params.clips.width}
    transformer = ["codrive.models.transformer", "CoDriveTransformer"]
    index = "model_index.json"
    scheduler = "scheduler/scheduler_config.json"
    _copy_changed(layout.ENCODERS / index, out / index, transformer=transformer, **defaults, **size)
    shift = "flow_shift" if "flow_shift" in (layout.ENCODERS / scheduler).read_text() else "shift"  # UniPC's name
    _copy_changed(layout.ENCODERS / scheduler, out / scheduler, **{shift: sampler.shift})


def _copy_changed(source: Path, out: Path, **changes: object) -> None:
    out.parent.mkdir(exist_ok=True)
    out.write_text(json.dumps(json.loads(source.read_text()) | changes, indent=2, sort_keys=True))
