"""Any diffusers image-to-video pipeline, run view by view at its own size and rate."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import diffusers
import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation, Slerp

from codrive.models.sizes import latent_frames, video_frames
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.clips.shards import Row, read_clip, write_shard
from codrive.pipeline.clips.suites import case_rows
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import digest, seed_of
from codrive.pipeline.generate.cases import publish_method
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.evaluation import Baseline
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import device_type, model_pool
from codrive.pipeline.runner.units import run_units


def generate_baselines(clips: Path, params: Params, out: Path, store: Path, code: str) -> None:
    """Write a set of clips into `out` for each of the parameters' baselines."""
    rows = {row["id"]: row for row in case_rows(clips)}
    shared = params.generate.seed, params.clips.crf
    for name, baseline in params.baselines.items():
        generator = partial(BaselineGenerator, baseline, clips.absolute(), *shared, device_type(params.runtime))
        key = digest(code, baseline, shared)
        folders = run_units(f"Generating with {name}", rows, generator, store / name, key, model_pool(params.runtime))
        publish_method(folders.values(), out / name, cameras=baseline.camera_argument is not None)


class BaselineGenerator:
    def __init__(self, settings: Baseline, clips: Path, seed: int, crf: int, device: str) -> None:
        self.settings = settings
        self.clips = clips
        self.seed = seed
        self.crf = crf
        kind = getattr(diffusers, settings.pipeline or "DiffusionPipeline", None)
        if kind is None:
            raise UserError(f"diffusers has no pipeline called {settings.pipeline}.")
        with loading(settings.model):
            dtype = torch.bfloat16 if device == "cuda" else torch.float32
            self.pipeline = kind.from_pretrained(settings.model, dtype=dtype, use_safetensors=True).to(device)
        self.pipeline.set_progress_bar_config(disable=True)
        if isinstance(getattr(self.pipeline, "vae", None), diffusers.AutoencoderKLHunyuanVideo15):
            self.pipeline.vae.enable_tiling()  # whole, it needs more memory than a GPU has

        self.accepted = set(inspect.signature(self.pipeline.__call__).parameters)
        needed = {"image", "num_frames", *settings.options}
        if settings.camera_argument:
            needed.add(settings.camera_argument)
        if missing := needed - self.accepted:
            raise UserError(
                f"{type(self.pipeline).__name__} takes no {', '.join(sorted(missing))}.\n"
                "Name an image-to-video `pipeline`."
            )

    def __call__(self, row: Row, folder: Path) -> None:
        clip = read_clip(self.clips, row)
        videos = [
            [self._generate_view(clip, image, vehicle, view) for view, image in enumerate(rig)]
            for vehicle, rig in enumerate(clip.frames()[:, :, 0])
        ]
        generated = Clip.from_frames(clip.id, clip.meta, np.array(videos), self.crf, clip.calibration)
        write_shard(folder, clip.id, [generated])

    def _generate_view(self, clip: Clip, image: np.ndarray, vehicle: int, view: int) -> np.ndarray:
        settings = self.settings
        meta = clip.meta
        nearest = np.round(np.arange(meta.frames) * settings.rate / RATE).astype(int)
        count = video_frames(latent_frames(int(nearest[-1]) + 1))  # video autoencoders take 4k+1 frames
        offered: dict[str, Any] = {
            # Stretched, not cropped, so that stretching back restores the case's field of view.
            "image": Image.fromarray(image).resize((settings.width, settings.height), Image.Resampling.LANCZOS),
            "prompt": meta.description or "",
            "height": settings.height,
            "width": settings.width,
            "num_frames": count,
            "fps": round(settings.rate),
            "generator": torch.Generator().manual_seed(seed_of(self.seed, clip.id, vehicle, view)),
            "output_type": "np",
        }
        if settings.camera_argument and clip.calibration:
            poses = clip.calibration.world_from_camera[:, vehicle, view]
            offered[settings.camera_argument] = poses_at(poses, np.arange(count) / settings.rate)
        arguments = {name: value for name, value in offered.items() if name in self.accepted}
        video = np.asarray(self.pipeline(**arguments | settings.options).frames[0])
        if len(video) <= nearest[-1]:
            raise UserError(f"{settings.model} gave {len(video)} frames, and {nearest[-1] + 1} are needed at its rate.")
        frames = [
            cv2.resize(frame, (meta.width, meta.height), interpolation=cv2.INTER_AREA) for frame in video[nearest]
        ]
        return np.asarray((255 * np.array(frames)).round().clip(0, 255).astype(np.uint8))


def poses_at(world_from_camera: np.ndarray, seconds: np.ndarray) -> torch.Tensor:
    """First-camera-from-camera at other times; past the end the last pose is held."""
    poses = np.linalg.inv(world_from_camera[0]) @ world_from_camera
    known = np.arange(len(poses)) / RATE
    seconds = np.minimum(seconds, known[-1])
    rotations = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))(seconds).as_matrix()
    places = np.column_stack([np.interp(seconds, known, axis) for axis in poses[:, :3, 3].T])
    return torch.from_numpy(rigid(rotations, places)).float()
