"""Deployments on a real Prefect server."""

import json
import re
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from codrive.flows.graph import stages_for
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import read_yaml, write_yaml
from tests.pipeline.simulate.test_collection import cmdline, wait_for
from tests.pipeline.workspaces import Workspace
from tests.ports import free_port


def test_the_graph_comes_from_dvc_yaml(workspace):
    stages = stages_for(["train@stage1"])
    names = [stage.name for stage in stages]
    assert (names[0], names[-1]) == ("fingerprint", "train@stage1")
    assert "perception" not in names
    assert all(names.index(before) < names.index(stage.name) for stage in stages for before in stage.upstream)
    assert "train@stage5" in {stage.name for stage in stages_for(["train"])}
    with pytest.raises(UserError, match="no stage 'trian'"):
        stages_for(["trian"])


RUN_FLOW = """
from prefect.testing.utilities import prefect_test_harness
from codrive.flows import pipelines
pipelines.run_stage = pipelines.run_stage.with_options(retry_delay_seconds=0)
with prefect_test_harness(server_startup_timeout=120):
    for target in ("refuses", "flaky"):
        print(target, pipelines.pipeline(target, return_state=True).name)
"""
FAIL_ONCE = """
import sys
from pathlib import Path
from codrive.pipeline.core.errors import UserError, explained
with Path(sys.argv[1]).open("a") as attempts, explained():
    attempts.write("x")
    if attempts.tell() == 1:
        raise {"refuses": UserError, "flaky": ConnectionResetError}[sys.argv[1]]("a reason")
"""


@pytest.mark.slow
def test_a_stages_own_message_ends_the_flow_without_retries_and_an_os_error_is_retried(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    workspace = Workspace.create(tmp_path / "workspace")
    (workspace.root / "fail_once.py").write_text(FAIL_ONCE)
    stages = {name: {"cmd": f"python fail_once.py {name}"} for name in ("refuses", "flaky")}
    write_yaml({"stages": stages}, workspace.root / "dvc.yaml")
    assert workspace.run("python", "-c", RUN_FLOW).split() == ["refuses", "Failed", "flaky", "Completed"]
    assert [(workspace.root / name).read_text() for name in stages] == ["x", "xx"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A new workspace under `codrive serve`: the workspace, the serving process, and a way to call the API."""
    workspace, port = Workspace.create(tmp_path / "served"), free_port()
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_API_URL", api := f"http://127.0.0.1:{port}/api")
    monkeypatch.setenv("DO_NOT_TRACK", "1")

    def post(path, **body):
        request = urllib.request.Request(
            f"{api}/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with suppress(OSError), urllib.request.urlopen(request) as response:
            return json.load(response)
        return []

    with subprocess.Popen(["codrive", "serve", "--port", str(port)], cwd=workspace.root) as process:
        try:
            wait_for(lambda: len(post("deployments/filter")) == 6)
            yield workspace, psutil.Process(process.pid), post
        finally:
            process.terminate()
    wait_for(lambda: not post("deployments/filter"), 30)


@pytest.mark.slow
def test_a_deployment_publishes_the_scores_and_agrees_with_dvc_repro(served, finished):
    workspace, _, post = served
    workspace.run("prefect", "deployment", "run", "pipeline/local", "--watch", "--watch-interval", "2")
    artifacts = {artifact["key"]: artifact["data"] for artifact in post("artifacts/filter")}
    scores = {row.pop("method"): row for row in json.loads(artifacts["scores"])}
    assert scores == finished.json("reports/metrics.json")
    assert artifacts["preview"].startswith("data:image/jpeg")
    assert any(
        "Training stage3" in log["message"]
        for log in post("logs/filter", limit=200, logs={"text": {"query": "Training"}})
    )
    assert read_yaml(workspace.root / "dvc.lock") == read_yaml(finished.root / "dvc.lock")
    assert workspace.repro() == set()
    runs = {run["name"]: run for run in post("task_runs/filter")}
    assert (
        runs["ingest"]["start_time"] < runs["simulate"]["end_time"]
        or runs["caption"]["start_time"] < runs["fit"]["end_time"]
    )

    parameters = ["--param", "target=export", "--param", 'overrides=["sampler.steps=3"]']
    workspace.run("prefect", "deployment", "run", "training/local", *parameters, "--watch", "--watch-interval", "2")
    assert workspace.json("outputs/model/model_index.json")["steps"] == 3
    assert "# 4k+1, at 10 Hz" in (workspace.root / "params.yaml").read_text()
    assert workspace.repro("export") == set()


@pytest.mark.slow
def test_a_cancelled_run_leaves_no_process(served):
    workspace, serving, post = served
    overrides = 'overrides=["simulate.pairs.cases=100000", "runtime.workers=2"]'
    output = workspace.run("prefect", "deployment", "run", "collection/local", "--param", overrides)
    run = re.search(r"UUID: (\S+)", output)[1]
    wait_for(lambda: any("Publisher.run" in " ".join(cmdline(child)) for child in serving.children(recursive=True)))
    workspace.run("prefect", "flow-run", "cancel", run)
    wait_for(lambda: post("flow_runs/filter")[0]["state_type"] == "CANCELLED")

    def working():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()) == workspace.root and re.search(
                    r"ray|dvc|stage|engine", " ".join(process.cmdline()[:4]).replace(str(workspace.root), "")
                ):
                    found.append(process.name())
        return [name for name in found if name != "sh"]

    wait_for(lambda: not working(), 60)


@pytest.mark.slow
def test_prefect_yaml_deploys_to_a_work_pool(served, monkeypatch):
    workspace, _, post = served
    monkeypatch.setenv("CODRIVE_WORKSPACE", str(workspace.root))
    workspace.run("prefect", "work-pool", "create", "codrive", "--type", "process")
    workspace.run("prefect", "--no-prompt", "deploy", "--all")
    assert sum(deployment["work_pool_name"] == "codrive" for deployment in post("deployments/filter")) == 6
    workspace.run("prefect", "deployment", "run", "collection/pool")
    subprocess.run(
        ["prefect", "worker", "start", "--pool", "codrive", "--run-once"], cwd=workspace.root.parent, check=True
    )
    assert (workspace.root / "data/clips/simulated/pairs/manifest.parquet").exists()
