import pytest

from tests.pipeline.simulate.carla_server.setup import ServerFolder


@pytest.fixture
def carla_server(tmp_path, carla_python, monkeypatch):
    monkeypatch.setenv("CARLA_CACHE_DIR", str(tmp_path / "client cache"))
    folder = ServerFolder(tmp_path / "carla", carla_python)
    yield folder
    assert not folder.left_behind()
