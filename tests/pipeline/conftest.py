import pytest

from tests.pipeline.workspaces import Workspace


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A `smoke` workspace after one real `dvc repro`. Tests that change anything take a copy."""
    workspace = Workspace.create(tmp_path_factory.mktemp("smoke") / "my workspace")
    workspace.repro()
    return workspace


@pytest.fixture
def workspace(finished, tmp_path, monkeypatch):
    copy = finished.copy(tmp_path / "workspace")
    monkeypatch.chdir(copy.root)
    return copy
