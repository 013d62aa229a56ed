"""`codrive generate`."""

import json
from pathlib import Path

from codrive.pipeline.clips.format import VIEWS, Clip, Meta, vehicle_names
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.video import encode_video
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.params.root import Params
from codrive.pipeline.report.figures import plot_trajectories, tiled
from codrive.pipeline.scenes.scene import load_scene

CRF = 14


def generate_scene(file: Path, model: Path, out: Path, params: Params) -> None:
    require_empty(out)
    if not (model / "model_index.json").exists():
        raise UserError(f"{model} is not a model: it has no model_index.json. `dvc repro` makes outputs/model.")
    config = json.loads((model / "model_index.json").read_text())
    scene = load_scene(file, config["height"], config["width"])

    # Imported only now, so that a mistake in the scene is reported at once.
    import torch

    from codrive.pipeline.model_io.loading import load_pipeline
    from codrive.pipeline.runner.devices import device_type

    pipeline = load_pipeline(model, device_type(params.runtime))
    pipeline.set_progress_bar_config(disable=False, leave=False)
    frames = pipeline(
        scene.first_frames, scene.cameras, scene.prompt, generator=torch.Generator().manual_seed(params.generate.seed)
    )
    vehicles, views, length, height, width, _ = frames.shape
    meta = Meta(
        source="generated",
        scene=file.stem,
        frames=length,
        height=height,
        width=width,
        vehicles=vehicle_names(vehicles),
        views=VIEWS if views == 3 else ("center",),
        description=scene.prompt,
    )
    clip = Clip.from_frames("scene", meta, frames, CRF, scene.calibration)
    out.mkdir(parents=True, exist_ok=True)
    for camera, video in clip.videos.items():
        (out / f"{camera}.mp4").write_bytes(video)
    (out / "preview.mp4").write_bytes(encode_video(tiled([frames], [[]]), CRF))
    plot_trajectories(scene.calibration.world_from_camera, meta.vehicles, [], out / "top_down.png")
    write_shard(out, "scene", [clip])
