from contextlib import closing

import pytest

from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder


@pytest.fixture(scope="package")
def filmed(tmp_path_factory, quick):
    """A set of three clips from a varied town, with exact depth and boxes."""
    folder = tmp_path_factory.mktemp("filmed")
    cases = [
        Case(f"case{n}", "test", "test-seed0-town0", "downtown", 2, n, 0, 1, varied=True, frames=7) for n in range(3)
    ]
    with closing(BuiltinSimulator()) as simulator:
        recorder = Recorder(simulator, quick.clips, quick.simulate.planning, quick.simulate.rig)
        write_shard(folder, "cases", [recorder.record(case)[0] for case in cases])
    return folder
