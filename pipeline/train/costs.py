"""The arithmetic, memory and workers that a training step takes, from the model's dimensions alone."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.root import BACKBONE_PATCH, Params
from codrive.pipeline.params.training import Recipe, Shape, Task, Training

HUNYUAN = {"num_layers": 54, "num_attention_heads": 16, "attention_head_dim": 128, "mlp_ratio": 4.0}
CONDITION_TOKENS = 850  # SigLIP's 729, and a caption
SAVED_WIDTHS = 46  # that a block keeps of each token for its backward pass, in bf16
ENCODER_GB = 24.0  # Qwen2.5-VL, byT5, SigLIP and the VAE in bf16, and the VAE's working memory
VAE_FLOPS_A_PIXEL = 1.4e7
RESERVE_GB = 4.0  # CUDA, NCCL and fragmentation


@dataclass(frozen=True)
class Dimensions:
    blocks: int
    heads: int
    width: int
    mlp_ratio: float
    patch: int = BACKBONE_PATCH
    conditions: int = CONDITION_TOKENS

    @classmethod
    def of_config(cls, config: Mapping[str, Any], **more: int) -> Self:
        heads = config["num_attention_heads"]
        return cls(config["num_layers"], heads, heads * config["attention_head_dim"], config["mlp_ratio"], **more)

    @classmethod
    def of(cls, params: Params) -> Self:
        if not (name := params.model.pretrained):
            small = params.model.backbone
            encoders = params.encoders
            sizes = small.blocks, small.heads, small.heads * small.head_width, small.mlp_ratio
            return cls(*sizes, encoders.codec_patch, encoders.text_tokens)
        files = [Path(name).expanduser() / "transformer/config.json", layout.BACKBONE / "config.json"]
        return cls.of_config(next((json.loads(path.read_bytes()) for path in files if path.exists()), HUNYUAN))

    def weights(self, lora_rank: int = 0) -> tuple[float, float]:
        """How many are trained, and how many are frozen. Each block has two streams and the camera projection."""
        stock = 2 * (10 + 2 * self.mlp_ratio) * self.width**2
        camera = self.width**2
        adapters = 2 * (10 + 2 * self.mlp_ratio) * self.width * lora_rank
        trained, frozen = (camera + adapters, stock) if lora_rank else (camera + stock, 0)
        return self.blocks * trained, self.blocks * frozen

    def rig_tokens(self, task: Task, shape: Shape) -> int:
        views = 3 if task.views == "all" else 1
        return views * (shape.frames // 4 + 1) * (shape.height // self.patch) * (shape.width // self.patch)

    def forward_flops(self, vehicles: int, rig_tokens: int, cameras: bool, global_share: float, pool: int = 1) -> float:
        tokens = rig_tokens + self.conditions
        keys = tokens + global_share * (vehicles - 1) * rig_tokens
        linear = 2 * self.width**2 * ((4 + 2 * self.mlp_ratio) * tokens + cameras * rig_tokens)
        pooled_keys = (keys - self.conditions) / pool**2 + self.conditions
        return self.blocks * vehicles * (linear + 4 * self.width * (keys * tokens + cameras * pooled_keys * rig_tokens))

    def gpu_gigabytes(self, recipe: Recipe, training: Training, workers: int, tokens: float, encoding: bool) -> float:
        """For a worker that holds `tokens` at once."""
        trained, frozen = self.weights(recipe.lora_rank)
        # A weight, its gradient, and one or two moments; the average, if there is one.
        state = 4 * trained * (3 + (recipe.optimizer == "adamw") + (recipe.ema > 0)) + 2 * frozen
        gathered = 10 * (trained + frozen) / self.blocks
        widths = self.blocks + 1.5 * SAVED_WIDTHS if training.recompute else self.blocks * SAVED_WIDTHS
        activations = 2 * self.width * widths * tokens * (2 if recipe.precision == "fp32" else 1)
        total = state / shard_size(training, workers) + gathered + activations
        return total / 1e9 + RESERVE_GB + ENCODER_GB * (encoding and self.conditions == CONDITION_TOKENS)


def muon_flops(rows: float, columns: float) -> float:
    """Five Newton-Schulz steps of three products each."""
    short, long = sorted((rows, columns))
    return 5 * (4 * short**2 * long + 2 * short**3)


def global_share(attention: str, every: int) -> float:
    return {"local": 0.0, "global": 1.0, "interleaved": 1 / every}[attention]


def shard_size(training: Training, workers: int) -> int:
    size = min(training.shard or workers, workers)
    if workers % size:
        raise UserError(f"runtime.training.shard is {size}, which does not divide the {workers} workers.")
    return size


def sequence_size(training: Training, workers: int, heads: int, batch: int) -> int:
    """How many workers share a sample. Each takes whole heads."""
    possible = [size for size in range(1, workers + 1) if workers % size == heads % size == 0]
    if training.sequence and training.sequence not in possible:
        raise UserError(
            f"runtime.training.sequence is {training.sequence}, and must divide {workers} workers and {heads} heads."
        )
    return training.sequence or next((size for size in possible if workers // size <= batch), possible[-1])
