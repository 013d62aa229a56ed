import os
from functools import partial

import pytest

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.runner.units import WorkerPool, run_units


def make_worker_class():
    class Worker:
        """Notes each call, and fails the first attempts at units that ask for it. Local, so that Ray can ship it."""

        def __init__(self, diary):
            self.diary = diary

        def __call__(self, unit, folder):
            with self.diary.open("a") as diary:
                diary.write(f"{unit}\n")
            (folder / "half").write_text("written before any failure")
            first = self.diary.read_text().split().count(unit) == 1
            if unit == "dies" and first:
                os._exit(1)
            if unit == "refuses":
                raise UserError("a reason")
            if unit == "broken" or (unit == "flaky" and first):
                raise RuntimeError(unit)
            (folder / "result").write_text(unit)

    return Worker


@pytest.fixture
def run(tmp_path):
    def run(units, key="key", workers=1):
        worker = partial(make_worker_class(), tmp_path / "diary")
        folders = run_units(
            "Test", {unit: unit for unit in units}, worker, tmp_path / "store", key, WorkerPool(workers)
        )
        return [(folder / "result").read_text() for folder in folders.values()]

    return run


def test_only_unfinished_units_are_done_again(tmp_path, run):
    with pytest.raises(RuntimeError, match="broken"):
        run(["a", "flaky", "broken", "b"])
    assert len(list((tmp_path / "store").iterdir())) == 2
    assert run(["a", "flaky", "b"]) == ["a", "flaky", "b"]
    assert (tmp_path / "diary").read_text().split() == ["a", "flaky", "flaky", "broken", "broken", "broken", "b"]


def test_a_new_key_redoes_the_work_and_drops_the_old_results(tmp_path, run):
    run(["a"])
    run(["a"], key="other")
    assert (tmp_path / "diary").read_text().split() == ["a", "a"]
    assert len(list((tmp_path / "store").iterdir())) == 1


def test_ray_replaces_a_dead_worker(run):
    assert run(["a", "dies", "flaky", "b"], workers=2) == ["a", "dies", "flaky", "b"]


def test_ray_passes_on_a_users_error_without_retrying(tmp_path, run):
    with pytest.raises(UserError, match=r"^a reason$"):
        run(["refuses", "a"], workers=2)
    assert (tmp_path / "diary").read_text().split().count("refuses") == 1
