"""Collection as a Ray job on a real head, and its adoption by DVC."""

import os
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.runner.stores import SharedStore
from tests.loopback import is_isolated, run_isolated
from tests.pipeline.simulate.test_carla import NO_TRAFFIC
from tests.pipeline.workspaces import Workspace
from tests.ports import free_port


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@pytest.fixture
def head(carla_server, monkeypatch):
    """A Ray head on loopback: its process, and the address of its jobs API."""
    assert is_isolated(), "Ray's dashboard asks cloud metadata addresses"
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        options = [
            f"--port={free_port()}",
            f"--dashboard-port={port}",
            "--dashboard-agent-listen-port=0",
            f"--temp-dir={scratch}",
        ]
        command = [
            "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=2",
            "--node-ip-address=127.0.0.1",
            "--disable-usage-stats",
        ]
        with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as process:
            address = f"--address=http://127.0.0.1:{port}"
            try:
                wait_for(lambda: subprocess.run(["ray", "job", "list", address], capture_output=True).returncode == 0)
                yield psutil.Process(process.pid), address
            finally:
                family = psutil.Process(process.pid).children(recursive=True)
                process.terminate()
                for survivor in psutil.wait_procs(family, timeout=10)[1]:
                    survivor.kill()


@pytest.mark.slow
def test_a_job_survives_faults_and_resumes_to_the_clips_of_an_undisturbed_run(tmp_path, carla_server, request):
    if not is_isolated():
        run_isolated(request)
        return
    process, address = request.getfixturevalue("head")
    settings = [
        *carla_server.settings,
        NO_TRAFFIC,
        "simulate={cases_per_shard: 1, pairs: {cases: 16}, stand_in: {cases: 0}}",
    ]
    plain, workspace = Workspace.create(tmp_path / "plain"), Workspace.create(tmp_path / "submitted")
    plain.set(*settings)
    shared = tmp_path / "shared storage"
    workspace.set(*settings, "runtime.carla.servers=2", f"runtime.collection={shared.as_uri()}")
    # More than Ray would upload.
    for heavy in (".venv/library", "data/clips.tar", ".dvc/cache/blob"):
        (workspace.root / heavy).parent.mkdir(exist_ok=True)
        (workspace.root / heavy).write_bytes(os.urandom(110 * 2**20))
    submit = ["ray", "job", "submit", address, "--runtime-env", "ray_job.yaml"]

    def finished():
        return {path: path.stat().st_mtime_ns for path in shared.glob("*.done")}

    def busy_actors():
        return [child for child in process.children(recursive=True) if "Publisher.run" in " ".join(cmdline(child))]

    carla_server.cause("crash")
    workspace.run(*submit, "--no-wait", "--submission-id=first", "--", "codrive", "collect")
    wait_for(lambda: len(finished()) >= 2 and carla_server.has_happened("crash"))
    wait_for(busy_actors)[0].kill()
    before = len(finished())
    wait_for(lambda: len(finished()) > before + 1)
    for driver in (child for child in process.children(recursive=True) if cmdline(child)[-1:] == ["collect"]):
        driver.kill()
    wait_for(lambda: not busy_actors())
    assert not carla_server.left_behind()
    kept = finished()
    assert len(kept) < 16
    with pytest.raises(AssertionError, match=r"lacks \d+ of the 16 shards"):
        workspace.repro("simulate")

    output = workspace.run(*submit, "--", "codrive", "collect")
    assert f"{len(kept)} of 16 already done" in output
    assert "clips/h, yield" in output
    assert kept.items() < finished().items()
    assert not carla_server.left_behind()
    launched = set(carla_server.logs)
    assert workspace.repro("simulate") == {"simulate"}
    assert set(carla_server.logs) == launched

    plain.repro("simulate")
    assert len(list((plain.root / "data/clips/simulated/pairs").glob("*.tar"))) == 16
    assert tree_hashes(workspace.root / "data/clips") == tree_hashes(plain.root / "data/clips")


def cmdline(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_shared_storage_shows_only_whole_entries_and_notices_damage(tmp_path):
    store = SharedStore(str(tmp_path / "shared"))
    with store.publishing("whole") as folder:
        (folder / "shard.tar").write_text("clips")
    with pytest.raises(KeyError), store.publishing("half") as folder:
        raise KeyError
    assert store.entries() == {"whole"}
    Path(tmp_path, "shared/whole/shard.tar").write_text("cli")
    (tmp_path / "copy").mkdir()
    with pytest.raises(UserError, match="damaged"):
        store.fetch("whole", tmp_path / "copy")
