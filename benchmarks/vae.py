"""Encoding one view with HunyuanVideo-1.5's VAE, against diffusers' own call on the same random weights.

On a GPU it has the real widths. On a CPU it is an eighth as wide.
"""

from collections.abc import Iterator
from functools import partial

import torch
from diffusers import AutoencoderKLHunyuanVideo15
from torch import Tensor

from benchmarks.measure import DEVICE, ON_GPU, Result, peak_megabytes, seconds
from codrive.models.encoders import EncodersMixin


@torch.no_grad()
def run() -> Iterator[Result]:
    torch.manual_seed(0)
    encoders = EncodersMixin()
    widths = [width // (1 if ON_GPU else 8) for width in (128, 256, 512, 1024, 1024)]
    vae = AutoencoderKLHunyuanVideo15(block_out_channels=widths)
    encoders.vae = vae = vae.to(DEVICE, torch.bfloat16 if ON_GPU else torch.float32).eval()

    def stock(pixels: Tensor) -> Tensor:
        latents: Tensor = vae.encode(pixels[0]).latent_dist.mode()
        return latents[None].float() * float(vae.config.scaling_factor)

    for height, width in ((192, 320), (384, 640)):
        pixels = (2 * torch.rand(1, 1, 3, 61, height, width) - 1).to(DEVICE, vae.dtype)
        ours = partial(encoders.encode_video, pixels)
        theirs = partial(stock, pixels)
        expected = theirs()
        assert (ours() - expected).norm() < (0.03 if ON_GPU else 1e-4) * expected.norm()
        name = f"VAE, 61 frames of {height}x{width}"
        fast, slow = seconds(ours, theirs, rounds=3 if ON_GPU or height < 384 else 1)
        yield Result(f"{name}: time", fast, slow, "s", target=1)
        yield Result(f"{name}: memory", memory := peak_megabytes(ours), peak_megabytes(theirs), "MB", target=None)
        shorter = peak_megabytes(partial(encoders.encode_video, pixels[:, :, :, :21]))
        yield Result(f"{name}: memory, against our own for 21 frames", memory, shorter, "MB", target=0.9)
