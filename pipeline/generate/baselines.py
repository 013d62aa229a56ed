"""Any diffusers image-to-video pipeline, run view by view at its own size and rate."""

import inspect
import math
from pathlib import Path
from typing import Any

import cv2
import diffusers
import numpy as np
import torch
from PIL import Image

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip, write_shard
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import seed_of
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.evaluation import Baseline


class BaselineGenerator:
    def __init__(self, settings: Baseline, clips: Path, seed: int, crf: int, device: str) -> None:
        self.settings, self.clips, self.seed, self.crf = settings, clips, seed, crf
        kind = getattr(diffusers, settings.pipeline or "DiffusionPipeline", None)
        if kind is None:
            raise UserError(f"diffusers has no pipeline called {settings.pipeline}.")
        with loading(settings.model):
            dtype = torch.bfloat16 if device == "cuda" else torch.float32
            self.pipeline = kind.from_pretrained(settings.model, dtype=dtype, use_safetensors=True).to(device)
        self.pipeline.set_progress_bar_config(disable=True)
        self.accepted = set(inspect.signature(self.pipeline.__call__).parameters)
        if (
            missing := {"image", "num_frames", *settings.options, *filter(None, [settings.camera_argument])}
            - self.accepted
        ):
            raise UserError(
                f"{type(self.pipeline).__name__} takes no {', '.join(sorted(missing))}.\n"
                "Name an image-to-video `pipeline`."
            )

    def __call__(self, row: Row, folder: Path) -> None:
        clip = read_clip(self.clips, row)
        first = clip.frames()[:, :, 0]
        videos = [
            [self.view(clip, image, vehicle, view) for view, image in enumerate(rig)]
            for vehicle, rig in enumerate(first)
        ]
        write_shard(
            folder, clip.id, [Clip.from_frames(clip.id, clip.meta, np.array(videos), self.crf, clip.calibration)]
        )

    def view(self, clip: Clip, image: np.ndarray, vehicle: int, view: int) -> np.ndarray:
        settings, meta = self.settings, clip.meta
        nearest = np.round(np.arange(meta.frames) * settings.rate / RATE).astype(int)
        count = 4 * math.ceil(nearest[-1] / 4) + 1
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
            offered[settings.camera_argument] = poses_at(
                clip.calibration.world_from_camera[:, vehicle, view], np.arange(count) / settings.rate
            )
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
    from scipy.spatial.transform import Rotation, Slerp

    poses, known = np.linalg.inv(world_from_camera[0]) @ world_from_camera, np.arange(len(world_from_camera)) / RATE
    seconds = np.minimum(seconds, known[-1])
    result = np.tile(np.eye(4), (len(seconds), 1, 1))
    result[:, :3, :3] = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))(seconds).as_matrix()
    result[:, :3, 3] = np.column_stack([np.interp(seconds, known, axis) for axis in poses[:, :3, 3].T])
    return torch.from_numpy(result).float()
