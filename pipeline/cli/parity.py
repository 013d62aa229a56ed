"""CoDrive's pipeline against diffusers' own, on a pretrained backbone's real weights."""

import gc
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from codrive.models import Cameras, CoDriveTransformer
from codrive.models.catalogue import WAN, in_folder
from codrive.models.controls import Controls
from codrive.models.encoders import to_pixels
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.loading import load_pipeline, loading

SIDE = 128  # pixels
FRAMES = 5
PROMPT = 'A street with a "STOP" sign.'


def check_parity(source: Path, encoders: Path, image: np.ndarray, device: str) -> float:
    """The relative difference of the two pipelines' latents, from the same noise. It also saves the empty prompt."""
    difference = latent_difference(source, encoders, image, device, half=device == "cuda")
    if not difference <= (0.05 if device == "cuda" else 1e-3):
        raise UserError(
            f"CoDrive's latents differ from diffusers' by {difference:.1%}. Install the versions in constraints.txt."
        )
    return difference


def latent_difference(source: Path, encoders: Path, image: np.ndarray, device: str, half: bool) -> float:
    # In bf16, guidance magnifies the rounding, and diffusers rounds every timestep but the first.
    steps = 1 if half else 2
    guidance = 1.0 if half else 5.0
    dtype = torch.bfloat16 if half else torch.float32
    denoiser, theirs = _run_stock(source, image, device, dtype, steps, guidance)
    gc.collect()

    ours = load_pipeline(encoders, device)
    save_file({"text": ours.encode_text("").text.cpu()}, encoders / layout.EMPTY_PROMPT.name)
    ours.transformer = CoDriveTransformer.from_backbone(denoiser.to(device), geometry="none")
    cameras = Cameras.from_pixels(np.tile(np.eye(4), (FRAMES, 1, 1, 1, 1)), np.eye(3)[None, None], 1, 1)
    first = to_pixels(image[None, None, None], device)
    conditions = ours.conditions(first, Controls(cameras), ours.encode_text(PROMPT))
    mine = ours.sample(conditions, theirs.shape[2], steps, guidance, torch.Generator().manual_seed(0))[:, 0, 0].cpu()
    return float((mine - theirs).norm() / mine.norm())


def _run_stock(
    source: Path, image: np.ndarray, device: str, dtype: torch.dtype, steps: int, guidance: float
) -> tuple[Any, Tensor]:
    """diffusers' denoiser, and the latents that its pipeline makes."""
    is_wan = in_folder(source) is WAN
    kind = diffusers.WanImageToVideoPipeline if is_wan else diffusers.HunyuanVideo15ImageToVideoPipeline
    with loading(str(source)):
        stock = kind.from_pretrained(source, dtype=dtype, use_safetensors=True)
    stock.set_progress_bar_config(disable=True)
    if device == "cuda":
        stock.enable_model_cpu_offload()  # its parts do not fit a small card together
    options: dict[str, Any] = {"num_frames": FRAMES, "num_inference_steps": steps, "output_type": "latent"}
    if is_wan:
        options |= {"height": SIDE, "width": SIDE, "guidance_scale": guidance}
    else:
        stock.target_size = SIDE
        stock.guider = stock.guider.new(guidance_scale=guidance)
    shape = (1, stock.transformer.config.out_channels, 2, SIDE // 16, SIDE // 16)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    latents = stock(Image.fromarray(image), PROMPT, latents=noise, **options).frames
    stock.remove_all_hooks()
    return stock.transformer, latents.float().cpu()
