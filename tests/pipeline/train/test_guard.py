"""The guard's decisions, with text files for models. test_training.py runs it with real ones."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import read_record
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.train.saved_run import STEPS, SavedRun, TrainedWork

MODEL = Path("outputs/stages/stage1/weights")


@dataclass
class GuardedStage:
    """Does what the training stage and DVC do around the guard. A model is the rate that it was trained at."""

    saved: SavedRun
    trained: int = 0

    def params(self, rate, guard_hours=1):
        changes = [f"train.stage1.learning_rate={rate}", f"runtime.training.guard_hours={guard_hours}"]
        return validated(with_overrides(preset("quick"), changes), "test")

    def run(self, rate, guard_hours=1):
        params = self.params(rate, guard_hours)
        self.saved.catch_up(params)
        shutil.rmtree("outputs", ignore_errors=True)
        settings = {"rate": rate, STEPS: 5}
        latest = read_record(self.saved.settings)
        self.saved.open(settings, TrainedWork(settings=latest or settings, steps=5 if latest else 0, hours=2), params)
        if not self.saved.finished.exists():
            self.trained += 1
            write(self.saved.result / "model/weights", rate)
            write(self.saved.result / "logs/loss", rate)
            self.saved.finish(TrainedWork(settings=settings, steps=5, hours=2))
        self.saved.publish()
        return float(MODEL.read_text())

    def restore(self, rate):
        shutil.rmtree("outputs")
        write(MODEL, rate)
        write(Path("outputs/logs/stage1/loss"), rate)


def write(path, rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(rate))


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stage = GuardedStage(SavedRun.of_stage("stage1"))
    stage.run(0.1)
    return stage


def test_keep_keeps_the_model_that_dvc_put_back(stage):
    assert stage.run(0.2, guard_hours=9) == 0.2
    stage.restore(0.1)
    with pytest.raises(UserError, match=r"rate has changed from 0.1 to 0.3.\n.*retrain\|keep`"):
        stage.run(0.3)
    stage.saved.decide("keep", stage.params(0.3))
    assert stage.run(0.3) == 0.1
    assert stage.trained == 2


def test_a_decision_does_not_outlive_its_question(stage):
    stage.saved.decide("retrain", stage.params(0.2))
    with pytest.raises(UserError, match="has changed"):
        stage.run(0.3)
    with pytest.raises(UserError, match="has changed"):
        stage.run(0.2)
    assert stage.trained == 1


def test_retrain_after_keep_starts_anew(stage):
    stage.saved.decide("keep", stage.params(0.2))
    assert stage.run(0.2) == 0.1
    stage.saved.decide("retrain", stage.params(0.2))
    assert stage.run(0.2) == 0.2


def test_a_model_that_was_edited_in_place_is_made_again(stage):
    MODEL.write_text("0.9")
    assert stage.run(0.1) == 0.1
