import os
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from codrive.pipeline.params.files import preset, validated
from codrive.pipeline.simulate.carla.environment import client_environment
from tests.pipeline.workspaces import Workspace

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["DVC_NO_ANALYTICS"] = "1"


TRIED = Counter()


@pytest.fixture
def tried():
    """Counts what a drill has tried."""
    return lambda kind, count=1: TRIED.update({kind: count})


def pytest_terminal_summary(terminalreporter):
    if TRIED:
        terminalreporter.write_line(f"Tried {TRIED['faults']} faults and {TRIED['inputs']} bad or extreme inputs.")


@pytest.fixture(autouse=True)
def with_denormals():
    """Training in this process turns them off, and Hypothesis then refuses to draw floats."""
    yield
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def samples():
    if "CODRIVE_SAMPLES" not in os.environ:
        pytest.skip("CODRIVE_SAMPLES does not name a folder of real files")
    return Path(os.environ["CODRIVE_SAMPLES"])


@pytest.fixture(scope="session")
def carla_python(pytestconfig):
    """The interpreter that has CARLA's client. Its environment is made on first use, as by `codrive setup-carla`."""
    environment = client_environment(pytestconfig.rootpath / "build/carla")
    environment.install()
    return environment.python


@pytest.fixture(scope="session")
def quick():
    return validated(preset("quick"), "quick")


@pytest.fixture(scope="session")
def paper():
    return validated(preset("paper"), "paper")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.models.checkpoint import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("hunyuan"))


@pytest.fixture(scope="session")
def wan_checkpoint(tmp_path_factory):
    from tests.models.checkpoint import write_wan_checkpoint

    return write_wan_checkpoint(tmp_path_factory.mktemp("wan"))


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A `smoke` workspace after one real `dvc repro`. Tests that change anything take a copy.

    SMOKE may name a finished one to start from, which saves the stages that have not changed since.
    """
    root = tmp_path_factory.mktemp("smoke") / "my workspace"
    if earlier := os.environ.get("SMOKE"):
        workspace = Workspace(Path(earlier)).copy(root)
        workspace.run("codrive", "upgrade")
    else:
        workspace = Workspace.create(root)
    workspace.repro()
    return workspace


@pytest.fixture
def workspace(finished, tmp_path, monkeypatch):
    copy = finished.copy(tmp_path / "workspace")
    monkeypatch.chdir(copy.root)
    return copy
