"""The checks. Each takes a backbone's family, and yields its rows as it measures them."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import torch
import torch.nn.functional as F
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.gpu_check.work import PresetTrainer, random_denoiser, random_scene, randomise
from benchmarks.inputs import CAPTION_TOKENS, inputs_for
from benchmarks.measure import DEVICE, ON_GPU, peak_megabytes, seconds
from benchmarks.stock import made_on_device, relative_error, stock_denoiser, stock_vae
from benchmarks.training import TrainingCase, compare, two_blocks
from codrive.models import CoDriveTransformer
from codrive.models.backbones import family_named
from codrive.models.catalogue import CATALOGUE
from codrive.models.flow import velocity
from codrive.models.turns import visit
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.training import Shape
from codrive.pipeline.train.costs import CUDA_GIGABYTES, Dimensions
from codrive.pipeline.train.estimate import estimates, shapes_of
from codrive.pipeline.train.meter import matrix_rate

PRESETS = {"hunyuan": "lora", "wan": "wan"}
HALF = torch.bfloat16 if ON_GPU else torch.float32
UMT5_XXL = {"vocab_size": 256_384, "d_model": 4096, "d_kv": 64, "d_ff": 10_240, "num_layers": 24, "num_heads": 64}
# Without a GPU.
TINY: dict[str, dict[str, Any]] = {
    "hunyuan": {"num_layers": 2, "num_attention_heads": 1, "num_refiner_layers": 1},
    "wan": {"num_layers": 2, "num_attention_heads": 1, "ffn_dim": 256},
    "hunyuan vae": {"block_out_channels": (32, 32, 32, 32, 32), "layers_per_block": 1},
    "wan vae": {"base_dim": 12, "decoder_base_dim": 12, "num_res_blocks": 1},
    "umt5": {"vocab_size": 1000, "d_model": 64, "d_ff": 64, "num_layers": 2, "num_heads": 2},
    "clips": {"frames": 5, "height": 32, "width": 64},
}


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    unit: str = ""
    target: str = ""
    met: bool | None = None

    def at_most(self, limit: float) -> Self:
        return replace(self, target=f"at most {limit:g}", met=self.value <= limit)

    def at_least(self, limit: float) -> Self:
        return replace(self, target=f"at least {limit:g}", met=self.value >= limit) if ON_GPU else self


def _shrunk(name: str) -> dict[str, Any]:
    return {} if ON_GPU else TINY[name]


def _params(family: str, *changes: str) -> Params:
    """The backbone's preset for one GPU, without previews, for which there is no VAE here."""
    values = with_overrides(preset(PRESETS[family]), ["runtime.training.preview_every=0", *changes])
    values["clips"] |= _shrunk("clips")
    return validated(values, PRESETS[family])


def _config(family: str, **changes: Any) -> dict[str, Any]:
    return {"backbone": {**CATALOGUE[family].denoiser, **_shrunk(family), **changes}, "family": family}


def _whole_clip(params: Params) -> Shape:
    return shapes_of(params.train.stage4, params)[-1]


def _in_turn(*steps: Callable[[], object]) -> None:
    for step in steps:
        step()


def _card_peak(work: Callable[[], object]) -> float:
    """In GB: all that the allocator has taken from the card, and CUDA's own share."""
    if not ON_GPU:
        return peak_megabytes(work) / 1e3
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    work()
    free, total = torch.cuda.mem_get_info()
    outside = max(total - free - torch.cuda.memory_reserved(), 1e9 * CUDA_GIGABYTES)
    return (torch.cuda.max_memory_reserved() + outside) / 1e9


def _in_type(inputs: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: each.to(dtype) if each.is_floating_point() else each for name, each in inputs.items()}


@torch.no_grad()
def parity(family: str) -> Iterator[Row]:
    """One view without cameras, against diffusers' model on the same weights."""

    def outputs(dtype: torch.dtype, **changes: Any) -> list[torch.Tensor]:
        stock = stock_denoiser(family, dtype, **{**_shrunk(family), **changes})
        models = CoDriveTransformer.from_backbone(stock, geometry="none"), stock
        inputs = inputs_for(family, *((4, 12, 20) if ON_GPU else (2, 2, 4)))
        with torch.autocast(DEVICE.type, torch.bfloat16, dtype == torch.bfloat16):
            return [model(**_in_type(own, dtype)).sample for model, own in zip(models, inputs, strict=True)]

    ours, theirs = outputs(torch.float32, num_layers=4)
    yield Row("parity: largest difference, four blocks in fp32", float((ours - theirs).abs().max())).at_most(1e-4)
    yield Row(
        "parity: relative difference, all blocks in bf16", 100 * relative_error(*outputs(torch.bfloat16)), "%"
    ).at_most(3)


def memory(family: str) -> Iterator[Row]:
    """Whole steps of the preset, with its adapters and optimiser, in stages 2 and 4: one view, and six."""
    params = _params(family)
    recipe = params.train.recipe
    sizes = Dimensions.of_backbone(CATALOGUE[family], _shrunk(family))
    trainer = PresetTrainer(random_denoiser(_config(family), recipe.lora_rank, DEVICE, ON_GPU), params, ON_GPU)
    rate = matrix_rate(DEVICE, HALF)
    for estimate in (each for each in estimates(params) if each.name in ("stage2", "stage4")):
        name = f"`{PRESETS[family]}` {estimate.name}, {estimate.tokens:,} tokens"
        task = estimate.stage.tasks[0]
        scene = random_scene(trainer.model, task.vehicles, 3 if task.views == "all" else 1, _whole_clip(params))
        sample = partial(trainer.accumulate, *scene)
        assert sample().isfinite()
        peak = _card_peak(partial(_in_turn, sample, trainer.update, sample, sample))
        yield Row(f"{name}: peak memory", peak, "GB").at_most(22 if family == "wan" else 80)
        if ON_GPU:
            yield Row(f"{name}: estimated memory", estimate.gigabytes, "GB")
            yield Row(f"{name}: the estimate's error", 100 * abs(estimate.gigabytes / peak - 1), "%").at_most(15)
        (taken,) = seconds(sample, rounds=2)
        yield Row(f"{name}: one sample", taken, "s")
        forward = sizes.forward_flops(task.vehicles, estimate.tokens // task.vehicles, True, 0.5)
        sustained = forward.of_step(lora=True, recompute=params.runtime.training.recompute) / taken
        yield Row(f"{name}: sustained, with recomputation", sustained / 1e12, "TFLOP/s")
        yield Row(f"{name}: share of the card's rate", 100 * sustained / rate, "%")
    yield Row(f"`{PRESETS[family]}`: the optimiser's step", seconds(trainer.update, rounds=1)[0], "s")
    yield Row("the card's rate, on one large matrix product", rate / 1e12, "TFLOP/s")


def speed(family: str) -> Iterator[Row]:
    """Two blocks trained in full, against the paper's block as it is written."""
    models = two_blocks(family, **{key: value for key, value in _shrunk(family).items() if key != "num_layers"})
    shapes = [_whole_clip(_params(family))]
    if ON_GPU:
        shapes.append(
            Shape(frames=61, height=384, width=640) if family == "wan" else Shape(frames=61, height=288, width=480)
        )
    for shape in shapes:
        time, held, rate, rounding = compare(*models, TrainingCase("", 2, 3, shape))
        name = f"two blocks, six views of {shape.height}x{shape.width}"
        yield Row(f"{name}: a training step", time.ours, "s")
        yield Row(f"{name}: speed, against the literal block", time.ratio, "x").at_least(2)
        yield Row(f"{name}: memory of the literal block, against ours", held.ratio, "x")
        yield Row(f"{name}: share of the card's rate", 100 * rate.ratio, "%").at_least(50)
        yield Row(f"{name}: error of bf16", rounding.ours, "%").at_most(2)


@torch.no_grad()
def generation(family: str) -> Iterator[Row]:
    """Six views at the preset's size, with the denoiser and the VAE on the card together."""
    params = _params(family)
    shape = _whole_clip(params)
    with torch.device("meta"):
        model = CoDriveTransformer(**_config(family))
    model = torch.nn.Module.to(model, HALF).to_empty(device=DEVICE)
    randomise(model)
    vae = stock_vae(family, HALF, **_shrunk(f"{family} vae"))
    latents, conditions = random_scene(model, 2, 3, shape)
    conditions = replace(conditions, cameras=model.prepare_cameras(conditions.cameras))

    def denoise() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, ON_GPU):
            velocity(model, latents, latents.new_full((1,), 0.5), conditions)

    def decode() -> None:
        for frames in family_named(family).decode_view(vae, latents[0, 0, :1]):
            frames.cpu()

    name = f"six views of {shape.frames}x{shape.height}x{shape.width}"
    peak = _card_peak(lambda: (denoise(), decode()))  # type: ignore[func-returns-value]
    yield Row(f"{name}: peak memory", peak, "GB").at_most(22 if family == "wan" else 80)
    a_pass, a_view = seconds(denoise, decode, rounds=1)
    yield Row(f"{name}: one pass of the denoiser", a_pass, "s")
    yield Row(f"{name}: decoding one view", a_view, "s")
    passes = 2 * params.sampler.steps
    yield Row(f"{name}: so {passes} passes and six views take", passes * a_pass + 6 * a_view, "s")


@torch.no_grad()
def turns(family: str) -> Iterator[Row]:
    """Wan's text encoder, when its layers visit the card one at a time."""
    if family != "wan":
        return
    with made_on_device(HALF):
        encoder = transformers.UMT5EncoderModel(transformers.UMT5Config.from_dict(UMT5_XXL | _shrunk("umt5"))).eval()
    tokens = SimpleNamespace(input_ids=torch.arange(CAPTION_TOKENS)[None])
    pipeline = SimpleNamespace(text_encoder=encoder, tokenizer=lambda *_, **__: tokens)
    encode = partial(family_named(family).encode_text, pipeline, "")
    resident, _ = encode()
    visit(encoder.cpu(), DEVICE)
    yield Row("text encoder taking turns: difference", 100 * relative_error(encode()[0], resident), "%").at_most(1)
    yield Row("text encoder taking turns: memory", peak_megabytes(encode) / 1e3, "GB").at_most(2.5)
    yield Row("text encoder taking turns: one prompt", seconds(encode, rounds=1)[0], "s")


def captions(family: str) -> Iterator[Row]:
    """What a caption of a new length costs, as only HunyuanVideo's attention changes shape with it."""
    if family != "hunyuan":
        return
    tokens = 12_352 if ON_GPU else 192  # three views of 61x192x320, and the conditions

    def attend(length: int, padding: int = 0) -> None:
        parts = torch.randn(3, 2, length, 16, 128, device=DEVICE, dtype=HALF, requires_grad=True)
        mask = (torch.arange(length, device=DEVICE) < length - padding)[None, None, None] if padding else None
        query, key, value = parts.transpose(2, 3)
        F.scaled_dot_product_attention(query, key, value, mask).square().sum().backward()

    ways: dict[str, tuple[Any, int]] = {
        "torch's choice": (nullcontext(), 0),
        "flash attention": (sdpa_kernel(SDPBackend.FLASH_ATTENTION), 0),
        "a masked bucket": (nullcontext(), 30),
    }
    for name, (backend, padding) in ways.items():
        with backend:
            attend(tokens, padding)
            known = seconds(partial(attend, tokens, padding), rounds=5)[0]
            yield Row(f"attention with {name}: a known length", 1e3 * known, "ms")
            if not padding:
                new = seconds(partial(attend, tokens - 3), partial(attend, tokens - 5), rounds=1)
                yield Row(f"attention with {name}: a new length", 1e3 * min(new), "ms")


def compiled(family: str) -> Iterator[Row]:
    """Four blocks of the preset, with and without `runtime.training.compile`."""
    taken = []
    for flag in ("false", "true"):
        params = _params(family, f"runtime.training.compile={flag}")
        model = random_denoiser(_config(family, num_layers=4), params.train.recipe.lora_rank, DEVICE, ON_GPU)
        sample = partial(
            PresetTrainer(model, params, ON_GPU).accumulate, *random_scene(model, 2, 3, _whole_clip(params))
        )
        (first,) = seconds(sample, rounds=1)
        taken += seconds(sample, rounds=3)
    yield Row("compile: the first step", first, "s")
    yield Row("compile: speed of later steps, against none", taken[0] / taken[1], "x")


CHECKS: dict[str, Callable[[str], Iterator[Row]]] = {
    "parity": parity,
    "memory": memory,
    "speed": speed,
    "generation": generation,
    "turns": turns,
    "captions": captions,
    "compile": compiled,
}
