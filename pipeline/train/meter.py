"""How fast training goes, and how much of the device it uses."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from codrive.models.catalogue import WAN
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.train.costs import Dimensions, global_share

if TYPE_CHECKING:  # it needs PyAV, which the GPU check does without
    from codrive.pipeline.train.batches import TrainingBatch


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Measured FLOP/s of a large matrix product."""
    side = 8192 if device.type == "cuda" else 1024
    matrix = torch.rand(side, side, generator=torch.Generator()).to(device, dtype)
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


class Meter:
    def __init__(self, model: CoDriveTransformer, device: torch.device, half: bool, workers: int) -> None:
        self.family = model.family
        self.blocks = len(model.layers)
        self.lora = any(".lora_" in name for name, _ in model.named_parameters())
        self.workers = workers
        self.branch = model.config["geometry"] != "none"
        self.global_share = global_share(model.config["attention"], model.config["global_every"])
        self.pool = model.config["camera_pool"]
        self.rate = matrix_rate(device, torch.bfloat16 if half else torch.float32)
        self.started = time.monotonic()
        self.waited = 0.0
        self.tokens = 0.0
        self.flops = 0.0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.waited += time.monotonic() - started

    def count(self, batch: TrainingBatch, share: float) -> None:
        """`share` is this worker's part of each sample."""
        samples, vehicles = batch.latents.shape[:2]
        family = self.family
        tokens = batch.latents[0, 0, :, 0].numel() // math.prod(family.patch)
        conditions = batch.conditions
        others = len(conditions.prompts[0].text) + (0 if conditions.images is None else conditions.images.shape[2])
        if family.text_path == "cross":
            others = WAN.condition_tokens
        model = Dimensions(self.blocks, family.heads, family.width, family.mlp_ratio, family.text_path, others)
        cameras = self.branch and bool(conditions.cameras)
        self.tokens += share * samples * vehicles * tokens
        forward = model.forward_flops(vehicles, tokens, cameras, self.global_share, self.pool)
        self.flops += share * samples * forward.of_step(self.lora)

    def read(self) -> tuple[float, dict[str, float]]:
        """Seconds and speeds since the last reading. Recomputation does not count as use."""
        seconds = max(time.monotonic() - self.started, 1e-9)
        speeds = {
            "tokens_per_second": self.workers * self.tokens / seconds,
            "utilisation": self.flops / seconds / self.rate,
            "waiting_for_data": self.waited / seconds,
        }
        self.started = time.monotonic()
        self.waited = 0.0
        self.tokens = 0.0
        self.flops = 0.0
        return seconds, speeds
