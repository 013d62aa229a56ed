import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from benchmarks.measure import peak_megabytes
from codrive.models import Cameras, CoDrivePipeline
from codrive.models.streaming import in_chunks
from tests.models.checkpoint import small_vae


@pytest.mark.parametrize("prompt", ["A wet street.", 'A street with a "STOP" sign.'])
def test_one_view_gives_the_frames_of_diffusers_pipeline(checkpoint, tmp_path, prompt):
    stock = diffusers.HunyuanVideo15ImageToVideoPipeline.from_pretrained(checkpoint)
    CoDrivePipeline.from_backbone(stock).save_pretrained(tmp_path)
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    expected = stock(
        Image.fromarray(image), prompt, num_frames=13, num_inference_steps=4, generator=torch.Generator().manual_seed(1)
    )
    cameras = Cameras.from_pixels(np.tile(np.eye(4), (13, 1, 1, 1, 1)), np.eye(3)[None, None], 1, 1)
    ours = CoDrivePipeline.from_pretrained(tmp_path)
    frames = ours(image[None, None], cameras, prompt, steps=4, generator=torch.Generator().manual_seed(1))
    assert frames.std() > 10
    assert np.abs(frames[0, 0] - 255 * expected.frames[0]).max() < 0.55  # rounding


@pytest.mark.parametrize("prompt", ["A  wet &amp; grey street.", ""])
def test_one_view_gives_the_frames_of_diffusers_wan_pipeline(wan_checkpoint, tmp_path, prompt):
    stock = diffusers.WanImageToVideoPipeline.from_pretrained(wan_checkpoint)
    CoDrivePipeline.from_backbone(stock).save_pretrained(tmp_path)
    image = np.random.default_rng(0).integers(256, size=(32, 64, 3), dtype=np.uint8)
    size = {"height": 32, "width": 64, "num_frames": 9}
    expected = stock(
        Image.fromarray(image), prompt, **size, num_inference_steps=4, generator=torch.Generator().manual_seed(1)
    )
    cameras = Cameras.from_pixels(np.tile(np.eye(4), (9, 1, 1, 1, 1)), np.eye(3)[None, None], 1, 1)
    ours = CoDrivePipeline.from_pretrained(tmp_path)
    frames = ours(image[None, None], cameras, prompt, steps=4, generator=torch.Generator().manual_seed(1))
    assert frames.std() > 10
    assert np.abs(frames[0, 0] - 255 * expected.frames[0]).max() < 0.55  # rounding


@pytest.mark.parametrize(("frames", "chunk"), [(1, 1), (21, 1), (21, 2)])
@torch.no_grad()
def test_the_vae_in_chunks_gives_the_result_of_the_whole(frames, chunk):
    vae, video = small_vae(), torch.randn(1, 3, frames, 32, 48)
    assert_close(torch.cat(list(in_chunks(vae.encoder, video, 4 * chunk)), 2), vae.encoder(video), atol=1e-4, rtol=0)
    latents = vae.encode(video).latent_dist.mode()
    assert_close(torch.cat(list(in_chunks(vae.decoder, latents, chunk)), 2), vae.decoder(latents), atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_vaes_memory_does_not_grow_with_length():
    def peak(network, video, chunk):
        return peak_megabytes(lambda: [part.shape for part in in_chunks(network, video, chunk)])

    vae = small_vae()
    assert peak(vae.encoder, torch.randn(1, 3, 81, 64, 64), 4) < 1.1 * peak(
        vae.encoder, torch.randn(1, 3, 17, 64, 64), 4
    )
    assert peak(vae.decoder, torch.randn(1, 4, 21, 4, 4), 1) < 1.1 * peak(vae.decoder, torch.randn(1, 4, 5, 4, 4), 1)
