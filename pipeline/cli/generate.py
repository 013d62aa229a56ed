"""`codrive generate`."""

from dataclasses import asdict
from pathlib import Path

from codrive.pipeline.clips.format import Clip, Meta
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.video import encode_video
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.params.root import Params
from codrive.pipeline.report.showcase import tiled
from codrive.pipeline.scenes.loading import load_scene
from codrive.pipeline.scenes.top_down import plot_top_down
from codrive.pipeline.scenes.worlds import trained_size

CRF = 14


def generate_scene(file: Path, model: Path, out: Path, params: Params, seed: int | None = None) -> None:
    require_empty(out)
    scene = load_scene(file, *trained_size(model))

    # Imported only now, so that a mistake in the scene is reported at once.
    import torch

    from codrive.pipeline.model_io.loading import load_pipeline
    from codrive.pipeline.runner.devices import device_type

    pipeline = load_pipeline(model, device_type(params.runtime))
    pipeline.set_progress_bar_config(disable=False, leave=False)
    seed = params.generate.seed if seed is None else seed
    controls = scene.controls(pipeline)
    frames = pipeline(
        scene.first_frames, scene.cameras, scene.prompt, generator=torch.Generator().manual_seed(seed), **controls
    )

    length, height, width = frames.shape[2:5]
    meta = Meta(
        source="generated",
        scene=file.stem,
        frames=length,
        height=height,
        width=width,
        vehicles=scene.names,
        views=scene.views,
        description=scene.prompt,
        details={"seed": seed} | ({"place": asdict(scene.place)} if scene.place else {}),
    )
    actors = scene.actors if pipeline.draws_actors else None  # labels must be of what the video shows
    clip = Clip.from_frames("scene", meta, frames, CRF, scene.calibration, actors=actors, vehicles=scene.vehicles)
    out.mkdir(parents=True, exist_ok=True)
    for camera, video in clip.videos.items():
        (out / f"{camera}.mp4").write_bytes(video)
    (out / "preview.mp4").write_bytes(encode_video(tiled([frames]), CRF))
    plot_top_down(scene, out / "top_down.png")
    write_shard(out, "scene", [clip])
