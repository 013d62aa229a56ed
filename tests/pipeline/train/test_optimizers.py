"""Muon and the average of the weights, against references that share no code with them."""

import os
import subprocess

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from codrive.pipeline.train.muon import Muon
from codrive.pipeline.train.optimizers import Updater
from tests.models.builders import model_with_cameras
from tests.pipeline.train import muon_step
from tests.ports import free_port


def newton_schulz_by_svd(matrix):
    """The iteration acts on each singular value alone, as an odd polynomial."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(24, 24), (40, 8), (8, 40), (6, 2, 3, 3)])
def test_muons_steps_follow_the_published_formula(shape):
    random = np.random.default_rng(0)
    expected = random.normal(size=shape)
    weight = torch.nn.Parameter(torch.tensor(expected))
    optimizer = Muon([weight], weight_decay=0.1, momentum=0.9)
    optimizer.param_groups[0]["lr"] = rate = 0.05
    buffer = np.zeros(shape)
    for gradient in random.normal(size=(3, *shape)):
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        buffer = 0.9 * buffer + gradient
        update = newton_schulz_by_svd((gradient + 0.9 * buffer).reshape(shape[0], -1))
        expected = expected * (1 - rate * 0.1) - rate * 0.2 * np.sqrt(max(update.shape)) * update.reshape(shape)
    np.testing.assert_allclose(weight.detach(), expected, atol=1e-6)


def test_muon_agrees_with_torchs_which_rounds_to_bfloat16():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(16, 48)) for _ in range(2))
    muon = Muon([ours], weight_decay=0.1, momentum=0.95)
    muon.param_groups[0]["lr"] = 0.02
    reference = torch.optim.Muon([theirs], lr=0.02, weight_decay=0.1, momentum=0.95, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, 16, 48):
        ours.grad = gradient.clone()
        theirs.grad = gradient.clone()
        muon.step()
        reference.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.slow
def test_four_workers_share_muons_arithmetic_and_take_the_step_of_one(tmp_path):
    command = ["torchrun", "--master-addr", "127.0.0.1", "--master-port", str(free_port()), "--nproc-per-node", "4"]
    subprocess.run([*command, muon_step.__file__, tmp_path], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    expected, flops = muon_step.two_steps()
    for shard in (4, 2, 1):
        results = [torch.load(tmp_path / f"{shard}-{rank}.pt") for rank in range(4)]
        shares = [own / flops for _, own in results]
        print(f"shard {shard}: shares {shares}")
        assert sum(shares) == pytest.approx(1)
        assert max(shares) <= 0.3
        for changes, _ in results:
            assert_close(changes, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("decay", [0.2, 0.999])
def test_the_average_weighs_each_step_by_the_decays_since(quick, decay):
    model = model_with_cameras("wan")
    updater = Updater(model, quick.train.recipe.model_copy(update={"ema": decay}))
    history = [model.proj_out.weight.detach().clone()]
    for step in range(4):
        model.proj_out.weight.grad = torch.randn_like(model.proj_out.weight)
        updater.update(step, 0.1)
        history.append(model.proj_out.weight.detach().clone())
    a, b, c, d = np.minimum([1 / 10, 2 / 11, 3 / 12, 4 / 13], decay)  # TensorFlow's warm-up
    shares = [a * b * c * d, (1 - a) * b * c * d, (1 - b) * c * d, (1 - c) * d, 1 - d]
    expected = sum(share * weight for share, weight in zip(shares, history, strict=True))
    assert_close(updater.result["proj_out.weight"], expected)
