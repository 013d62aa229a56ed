import os
import re
import signal
import threading
import time
from itertools import pairwise

import numpy as np
import psutil
import pytest

from codrive.pipeline.core.files import tree_hashes
from tests.drills.running import Run
from tests.pipeline.train.test_training import history, job_for
from tests.pipeline.workspaces import Workspace

pytestmark = [pytest.mark.drill, pytest.mark.long]
WAYS = [(number, group) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT) for group in (False, True)]
# Long enough that kills land within training, and not only in its imports.
SETTINGS = ["runtime={workers: 2, checkpoint_minutes: 0.01}", *(f"train.stage{n}.steps=40" for n in "123456")]


def fresh(folder):
    workspace = Workspace.create(folder)
    workspace.set(*SETTINGS)
    return workspace


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The workspace, and how long each stage took."""
    workspace = fresh(tmp_path_factory.mktemp("undisturbed") / "run")
    run = Run("dvc", "repro", cwd=workspace.root)
    starts = [(found[1], time.monotonic()) for line in run.stdout if (found := re.search("Running stage '(.+)'", line))]
    assert run.wait() == 0
    return workspace, {name: end - start for (name, start), (_, end) in pairwise([*starts, ("", time.monotonic())])}


def finished_units(root):
    seals = root.glob(".codrive/state/**/.seal")
    return {path: path.stat().st_mtime_ns for path in seals if path.parent.name != "result"}  # those are not published


def drop_an_emptied_lock_file(workspace):
    """DVC rewrites the file in place. The docs tell users to do this, if a kill lands in that moment."""
    lock = workspace.root / "dvc.lock"
    if lock.exists() and not lock.stat().st_size:
        lock.unlink()


def test_an_emptied_lock_file_costs_no_training(workspace):
    def trained():
        return {path: path.stat().st_mtime_ns for path in workspace.root.glob(".codrive/state/train-*/**/step-*")}

    workspace.repro()
    before = trained(), tree_hashes(workspace.root / "outputs/model")
    (workspace.root / "dvc.lock").write_bytes(b"")
    drop_an_emptied_lock_file(workspace)
    workspace.repro()
    assert before[0]
    assert (trained(), tree_hashes(workspace.root / "outputs/model")) == before


@pytest.mark.parametrize("seed", [0, 1])
def test_a_run_killed_fifteen_times_ends_as_an_undisturbed_one(undisturbed, tmp_path, seed, tried):
    (reference, seconds), workspace, units = undisturbed, fresh(tmp_path / "run"), {}
    names, bounds, random = list(seconds), np.cumsum([0, *seconds.values()]), np.random.default_rng(seed)
    for count, moment in enumerate(np.sort(random.uniform(0, bounds[-2], 15))):
        stage, (number, group) = np.searchsorted(bounds, moment) - 1, WAYS[(count + 3 * seed) % len(WAYS)]
        run = Run("dvc", "repro", cwd=workspace.root)
        assert run.wait_for(f"'{names[stage]}'"), f"the run ended before {names[stage]}"
        # A resumed stage is shorter, so a late moment may come after the run's end. The last stage then takes the kill.
        (reader := threading.Thread(target=run.wait_for, args=[f"'{names[-1]}'"], daemon=True)).start()
        reader.join(moment - bounds[stage])
        assert run.poll() is None
        (os.killpg if group else os.kill)(run.pid, number)
        tried("faults")
        if (number, group) == (signal.SIGINT, False):
            time.sleep(1)
            run.terminate()  # while a stage runs, DVC ignores a SIGINT that is sent to it alone, and carries on
        run.assert_all_end()
        reader.join()
        run.communicate()
        drop_an_emptied_lock_file(workspace)
        now = finished_units(workspace.root)
        assert units.items() <= now.items()  # none was done again
        units = now
    workspace.repro()
    assert units.items() <= finished_units(workspace.root).items()
    for folder in ("outputs/model", "outputs/scores", "outputs/logs"):
        assert tree_hashes(workspace.root / folder) == tree_hashes(reference.root / folder)
    assert workspace.json("reports/metrics.json") == reference.json("reports/metrics.json")


def training_on_ray(workspace):
    workspace.set("runtime={model_workers: 2, checkpoint_minutes: 0.01}", "train.stage3.steps=60")
    workspace.run("rm", "-rf", ".codrive/state/train-stage3", "outputs/stages/stage3", "outputs/logs/stage3")
    run, job = (
        Run("codrive", "stage", "train", "stage3", cwd=workspace.root),
        job_for(workspace, "stage3", ".codrive/state/train-stage3"),
    )
    while run.poll() is None and not list(job.checkpoints.glob("*/.metadata")):
        time.sleep(0.1)
    return run, job


def test_training_on_ray_listens_on_loopback_saves_on_sigterm_and_survives_a_killed_worker(workspace, tried):
    run, job = training_on_ray(workspace)
    listeners = {
        (each.name(), own.laddr.ip)
        for each in run.family()
        for own in each.net_connections()
        if own.status == psutil.CONN_LISTEN
    }
    run.finish()
    assert listeners
    assert {(name, ip) for name, ip in listeners if ip not in ("127.0.0.1", "::1", "::ffff:127.0.0.1")} == set()
    expected = tree_hashes(job.out)

    run, _ = training_on_ray(workspace)
    run.terminate()
    assert "is saved" in run.communicate(timeout=120)[0]
    run.assert_all_end()
    assert 0 < len(history(job)) < 60
    workspace.run("codrive", "stage", "train", "stage3")
    assert tree_hashes(job.out) == expected

    run, _ = training_on_ray(workspace)
    next(each for each in run.family() if "RayTrainWorker" in " ".join(each.cmdline())).kill()
    assert "Continuing from the last checkpoint" in run.finish()
    assert tree_hashes(job.out) == expected
    tried("faults", 2)
