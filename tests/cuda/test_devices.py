"""What differs on a GPU: bf16, fused kernels, NCCL, and copies between devices. Each test also runs on the CPU.

They need only the model's libraries: `pytest --noconftest -m cuda tests/cuda`.
"""

import copy

import pytest
import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

from benchmarks.gpu_check.work import randomise
from benchmarks.inputs import scattered_cameras
from benchmarks.stock import relative_error
from codrive.models import CoDriveTransformer
from codrive.models.attention import ContextCache
from codrive.models.flow import Conditions, Prompt, flow_loss, velocity
from codrive.models.turns import visit
from codrive.pipeline.train.checkpoints import Checkpoints, TrainingProgress
from codrive.pipeline.train.model import Start, empty_model
from codrive.pipeline.train.muon import Muon
from codrive.pipeline.train.sharding import _mesh
from codrive.pipeline.train.tensors import own_part, whole

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SIZES = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 64, "out_channels": 4}
BACKBONES = {
    "hunyuan": SIZES
    | {"in_channels": 9, "text_embed_dim": 12, "text_embed_2_dim": None, "rope_axes_dim": (16, 24, 24)},
    "wan": SIZES | {"in_channels": 4, "text_dim": 12, "ffn_dim": 64},
}
families = pytest.mark.parametrize("family", BACKBONES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, NO_GPU])])
def device(request):
    torch.manual_seed(0)
    return torch.device(request.param)


def scene(device, context=0):
    """Two samples with prompts of different lengths. As in training, prompts and cameras stay on the CPU."""
    torch.manual_seed(1)
    latents, noise = torch.randn(2, 2, 2, 3, 4, 3, 4, 4).to(device)
    cameras = scattered_cameras(3, 2, 3)
    cameras = type(cameras)(*(torch.cat([part, part]) for part in (cameras.world_from_camera, cameras.intrinsics)))
    prompts = [Prompt(torch.randn(length, 12)) for length in (3, 9)]
    conditions = Conditions(latents[:, :, :, :, : context or 1], prompts, cameras, context=context)
    return latents, noise, torch.tensor([0.3, 0.8], device=device), conditions


@families
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_bf16_step_has_the_gradients_of_fp32_on_the_cpu(device, family, lora_rank):
    config = {"backbone": BACKBONES[family], "family": family}
    exact = empty_model(config, lora_rank, torch.float32).to_empty(device="cpu")
    randomise(exact)
    rounded = empty_model(config, lora_rank, torch.bfloat16).to_empty(device=device)
    rounded.load_state_dict(exact.state_dict())
    rounded.enable_gradient_checkpointing()

    flow_loss(exact, *scene("cpu")).sum().backward()
    with torch.autocast(device.type, torch.bfloat16):
        loss = flow_loss(rounded, *scene(device)).sum()
    loss.backward()
    expected, found = (
        torch.cat([weight.grad.flatten().cpu() for weight in model.parameters() if weight.grad is not None])
        for model in (exact, rounded)
    )
    assert relative_error(found, expected) < 0.03


@families
@torch.no_grad()
def test_a_cache_gives_the_uncached_velocity(device, family):
    model = CoDriveTransformer(BACKBONES[family], family=family).to(device)
    randomise(model)
    latents, noise, time, conditions = scene(device, context=2)
    velocity(model, latents, time, conditions, cache := ContextCache())
    latents[:, :, :, :, 2:] = noise[:, :, :, :, 2:]
    arguments = model, latents, time / 2, conditions
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_close(
            velocity(*arguments, cache), velocity(*arguments), atol=1e-3 if device.type == "cuda" else 1e-4, rtol=0
        )


@torch.no_grad()
def test_an_encoder_that_takes_turns_gives_the_same_text_and_leaves_nothing_behind(device):
    config = transformers.UMT5Config(vocab_size=50, d_model=24, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    encoder = transformers.UMT5EncoderModel(config).eval()
    tokens = torch.arange(9)[None]
    expected = copy.deepcopy(encoder).to(device)(tokens.to(device)).last_hidden_state
    visit(encoder, device)
    assert_close(encoder(tokens).last_hidden_state, expected)
    assert {weight.device.type for weight in encoder.parameters()} == {"cpu"}


def test_muons_exchange_and_a_checkpoint_work_in_a_process_group(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    plain = torch.nn.Linear(32, 48, bias=False, device=device)
    gradient = torch.randn_like(plain.weight)
    start = plain.weight.detach().clone()
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(str(tmp_path / "meeting"), 1), rank=0, world_size=1)
    try:
        sharded = fully_shard(copy.deepcopy(plain), mesh=_mesh(device, 1, 1))
        for layer in (plain, sharded):
            optimizer = Muon([layer.weight], weight_decay=0, momentum=0.9)
            optimizer.param_groups[0]["lr"] = 0.1
            layer.weight.grad = own_part(gradient, layer.weight)
            optimizer.step()
        checkpoints = Checkpoints(tmp_path, 1, {"weight": sharded.weight.detach()})
        checkpoints.save(TrainingProgress(start=Start(config={}, workspace=tmp_path, folders=(), lora_rank=0, seed=0)))
        checkpoints.finish()
        sharded.weight.detach().zero_()
        checkpoints.restore()
        assert relative_error(whole(sharded.weight.detach()) - start, plain.weight.detach() - start) < 1e-4
    finally:
        dist.destroy_process_group()
