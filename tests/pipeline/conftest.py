import pytest

from codrive.pipeline.cli.ingest import ingest_folder
from codrive.pipeline.clips.shards import read_clips


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ingest(root, *overrides, out="out", kind="video"):
        sizes = ["clips={frames: 9, height: 48, width: 80, crf: 2}", "runtime.workers=1"]
        ingest_folder(kind, root, tmp_path / out, [*sizes, *overrides])
        return list(read_clips(tmp_path / out))

    return ingest
