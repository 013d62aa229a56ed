"""A denoising step for a convoy with 15 m gaps, in which vehicles attend to all that see the same ground."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.drives import quick_with
from benchmarks.inputs import stock_inputs
from benchmarks.measure import DEVICE, Result, peak_megabytes, seconds
from codrive.models import Cameras, CoDriveTransformer
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.simulate import rig

GAP = 15.0
SPEED = 7.0
HEIGHT = 6
WIDTH = 10


def convoy(vehicles: int, latent_frames: int) -> Cameras:
    mounts = quick_with().simulate.rig
    poses = np.zeros((latent_frames, vehicles, 4))
    poses[..., 0] = 0.4 * SPEED * np.arange(latent_frames)[:, None] + GAP * np.arange(vehicles)
    lenses = np.tile(rig.intrinsics(mounts, HEIGHT, WIDTH), (vehicles, 1, 1, 1))
    cameras = rig.world_from_vehicle(poses)[:, :, None] @ rig.vehicle_from_camera(mounts)
    return Cameras.from_pixels(cameras, lenses, HEIGHT, WIDTH)


@torch.no_grad()
def run() -> Iterator[Result]:
    sizes = {"num_attention_heads": 2, "attention_head_dim": 64, "num_layers": 2, "rope_axes_dim": (16, 24, 24)}
    model = CoDriveTransformer(sizes).to(DEVICE).eval()
    pooling = CoDriveTransformer(sizes, camera_pool=2).to(DEVICE).eval()

    def step(vehicles: int, frames: int, reach: float | None, model: Any = model) -> "partial[object]":
        model.register_to_config(reach=reach)
        inputs = stock_inputs(frames, HEIGHT, 3 * vehicles * WIDTH) | {"image_embeds": None}
        return partial(
            model, **inputs, cameras=model.prepare_cameras(convoy(vehicles, frames)), vehicles=vehicles, views=3
        )

    for frames in (5, 16):
        pooled, whole = seconds(step(2, frames, None, pooling), step(2, frames, None), rounds=5)
        yield Result(f"convoy of 2, {4 * frames - 3} frames: time with pooled keys", pooled, whole, "s", target=None)
        rivals = step(16, frames, PROTOCOL.farthest), step(8, frames, PROTOCOL.farthest), step(16, frames, None)
        sixteen, eight, dense = seconds(*rivals, rounds=3 if frames == 5 else 1)
        name = f"convoy of 16, {4 * frames - 3} frames"
        yield Result(f"{name}: time, against 8 vehicles", sixteen, eight, "s", target=1 / 2.5)
        yield Result(f"{name}: time, against attending to all", sixteen, dense, "s", target=None)
        yield Result(
            f"{name}: memory, against the same", peak_megabytes(rivals[0]), peak_megabytes(rivals[2]), "MB", None
        )
