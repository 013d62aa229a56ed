"""The arithmetic, memory and workers that a training step takes, from the model's dimensions alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from codrive.models.catalogue import SMALL_CARD_GIGABYTES, Pretrained, TextPath
from codrive.models.sizes import latent_frames
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import describe_backbone
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Recipe, Shape, Task, Training

SAVED_WIDTHS = 46  # that a small model's block keeps of each token for its backward pass
CUDA_GIGABYTES = 0.6
NCCL_GIGABYTES = 2.0
FRAGMENTATION = 1.05
VISITING_GIGABYTES = 2.1  # the largest layer of a text encoder that takes turns: its vocabulary


class Flops(NamedTuple):
    """Of one forward pass."""

    linear: float
    attention: float

    @property
    def total(self) -> float:
        return self.linear + self.attention

    def of_step(self, lora: bool, recompute: bool = False) -> float:
        """A backward pass costs two forward passes, but frozen weights need no gradient."""
        return (3 + recompute) * self.total - (self.linear if lora else 0)


@dataclass(frozen=True)
class Dimensions:
    blocks: int
    heads: int
    width: int
    mlp_ratio: float
    text_path: TextPath
    conditions: int  # tokens
    patch: int = 1  # pixels to a token's side
    backbone: Pretrained | None = None

    @classmethod
    def of_backbone(cls, backbone: Pretrained, config: Mapping[str, Any] | None = None) -> Self:
        config = {**backbone.denoiser, **(config or {})}
        heads = config["num_attention_heads"]
        width = heads * config["attention_head_dim"]
        mlp_ratio = config["ffn_dim"] / width if "ffn_dim" in config else config.get("mlp_ratio", 4.0)
        text = backbone.text_path, backbone.condition_tokens
        return cls(config["num_layers"], heads, width, mlp_ratio, *text, backbone.token_side, backbone)

    @classmethod
    def of(cls, params: Params) -> Self:
        if params.model.pretrained:
            return cls.of_backbone(*describe_backbone(params.model.pretrained))
        small = params.model.backbone
        sizes = small.blocks, small.heads, small.heads * small.head_width, small.mlp_ratio
        return cls(
            *sizes,
            "none" if params.works_in_pixels else "joint",
            params.encoders.text_tokens,
            params.encoders.codec_patch,
        )

    @property
    def joint_tokens(self) -> int:
        """The condition tokens that run through the blocks with each rig."""
        return self.conditions if self.text_path == "joint" else 0

    def matrices(self, lora_rank: int, cameras: bool) -> tuple[list[tuple[float, float]], list[tuple[float, float]]]:
        """The shapes of one block's trained matrices, and of its frozen ones."""
        width = self.width
        attention = 4 * [(width, width)]
        mlp = 2 * [(width, self.mlp_ratio * width)]
        adapted = [*attention, *mlp]
        modulation = []
        if self.text_path == "joint":
            adapted = 2 * adapted
            modulation = 2 * [(width, 6.0 * width)]
        elif self.text_path == "cross":
            adapted += attention
        camera: list[tuple[float, float]] = [(width, width)] if cameras else []
        if not lora_rank:
            return [*camera, *adapted, *modulation], []
        return [*camera, *((lora_rank, side) for shape in adapted for side in shape)], [*adapted, *modulation]

    def weights(self, lora_rank: int = 0, cameras: bool = True) -> tuple[float, float]:
        """How many are trained, and how many are frozen."""
        trained, frozen = (
            self.blocks * sum(rows * columns for rows, columns in shapes)
            for shapes in self.matrices(lora_rank, cameras)
        )
        return trained, frozen

    def optimizer_flops(self, recipe: Recipe, cameras: bool) -> float:
        """Of one step, over all workers."""
        trained, _ = self.matrices(recipe.lora_rank, cameras)
        return self.blocks * sum(muon_flops(*shape) for shape in trained) if recipe.optimizer == "muon" else 0

    def rig_tokens(self, task: Task, shape: Shape) -> int:
        views = 3 if task.views == "all" else 1
        return views * latent_frames(shape.frames) * (shape.height // self.patch) * (shape.width // self.patch)

    def forward_flops(self, vehicles: int, rig_tokens: int, cameras: bool, global_share: float, pool: int = 1) -> Flops:
        queries = rig_tokens + self.joint_tokens
        video_keys = rig_tokens * (1 + global_share * (vehicles - 1))
        products = (4 + 2 * self.mlp_ratio) * queries  # of a token with a square matrix
        pairs = queries * (video_keys + self.joint_tokens)
        if cameras:
            products += rig_tokens
            pairs += rig_tokens * (video_keys / pool**2 + self.joint_tokens)
        if self.text_path == "cross":
            products += 2 * rig_tokens + 2 * self.conditions / vehicles
            pairs += rig_tokens * self.conditions
        rigs = self.blocks * vehicles
        return Flops(rigs * 2 * self.width**2 * products, rigs * 4 * self.width * pairs)

    def state_gigabytes(self, recipe: Recipe, training: Training, workers: int, cameras: bool) -> float:
        """A worker's weights, gradients and optimiser state."""
        trained, frozen = self.weights(recipe.lora_rank, cameras)
        copies = 4 if recipe.optimizer == "adamw" else 3  # the weight, its gradient, and two moments or one
        if recipe.ema:
            copies += 1
        state = 4 * copies * trained + (4 if recipe.precision == "fp32" else 2) * frozen
        # FSDP gathers whole blocks and their gradients; without it, autocast keeps each trained weight in bf16.
        passing = 10 * (trained + frozen) / self.blocks if workers > 1 else 2 * trained
        return (state / shard_size(training, workers) + passing) / 1e9

    def activation_gigabytes(self, recipe: Recipe, training: Training, tokens: float) -> float:
        """For a worker that holds `tokens` at once."""
        saved = self.backbone.saved_widths if self.backbone else SAVED_WIDTHS
        widths = self.blocks + 1.5 * saved if training.recompute else self.blocks * saved
        return (4 if recipe.precision == "fp32" else 2) * self.width * widths * tokens / 1e9

    def encoder_gigabytes(self, pixels: int, card_gigabytes: float, text: bool) -> tuple[float, float]:
        """What the encoders hold all the time, and what they need beyond that while they run on frames of `pixels`."""
        if not (backbone := self.backbone):
            return 0, 0
        working = backbone.vae_bytes_a_pixel * pixels / 1e9
        if card_gigabytes >= SMALL_CARD_GIGABYTES:
            return backbone.vae_gigabytes + backbone.text_gigabytes, working
        return backbone.vae_gigabytes, max(working, VISITING_GIGABYTES if text else 0)


def with_overhead(gigabytes: float, workers: int) -> float:
    """From what tensors take to what the card must have."""
    return FRAGMENTATION * gigabytes + CUDA_GIGABYTES + (NCCL_GIGABYTES if workers > 1 else 0)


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
