"""A real Ray cluster: a head that offers nothing, and two worker nodes."""

import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack

import pytest

from tests.loopback import is_isolated, run_isolated
from tests.pipeline.workspaces import Workspace

ADDRESS = "127.0.0.1:6379"  # the test has a network of its own
# As sitecustomize, it notes each process that makes a weight.
WITNESS = """
import sys

def note(module, name, weight):
    with open({log!r}, "a") as file:
        print(type(module).__name__, *sys.argv, file=file)

def on_event(event, _):
    if event == "import" and not hooks and hasattr(sys.modules.get("torch.nn"), "init"):
        hooks.append(sys.modules["torch.nn.modules.module"].register_module_parameter_registration_hook(note))

hooks = []
sys.addaudithook(on_event)
"""


@pytest.mark.slow
def test_smoke_and_the_rehearsal_run_on_the_workers_alone(request, tmp_path, monkeypatch):
    if not is_isolated():
        request.getfixturevalue("finished")  # it downloads the models, which cannot be reached from within
        run_isolated(request)
        return
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    wan = request.getfixturevalue("wan_checkpoint")
    workspace = Workspace.create(tmp_path / "workspace")
    with ExitStack() as nodes:
        # Not below tmp_path, which is too long for a socket's name.
        monkeypatch.setenv("RAY_TMPDIR", nodes.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        start_node(nodes, "--head", "--include-dashboard=false", "--num-cpus=0")
        for _ in range(2):
            start_node(nodes, f"--address={ADDRESS}", "--num-cpus=1")

        log = tmp_path / "weights.log"
        (tmp_path / "sitecustomize.py").write_text(WITNESS.format(log=str(log)))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)  # only now, so not on the nodes
        monkeypatch.setenv("RAY_ADDRESS", ADDRESS)
        workspace.run("python", "-c", "import torch; torch.nn.Linear(1, 1)")
        assert log.read_text().startswith("Linear")
        log.write_text("")

        assert {"fit", "train@stage5", "report"} <= workspace.repro()
        only_stage_4 = [f"--set=train.stage{number}.steps=0" for number in (1, 2, 3, 5, 6)]
        changes = f"model={{pretrained: {wan}, reprojection: false}}", "clips.width=64", "runtime.model_workers=2"
        printed = workspace.run("codrive", "doctor", "--train", *only_stage_4, *(f"--set={each}" for each in changes))
    assert workspace.json("reports/metrics.json")["codrive"]["psnr"] > 0
    assert "parity with diffusers" in printed
    assert "stage4, phase 1: 10 steps" in printed
    assert not log.read_text()


def start_node(nodes, *options):
    """Ray's own `stop` would end every Ray on the machine, so each node is a process that blocks."""
    command = ["ray", "start", "--block", "--disable-usage-stats", "--object-store-memory=100000000", *options]
    node = nodes.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    nodes.callback(node.terminate)
    assert any("Ray runtime started" in line for line in node.stdout)
