import errno

import pytest

from codrive.pipeline.cli.overrides import params_for
from codrive.pipeline.core.errors import TRY_AGAIN, UserError, explained
from codrive.pipeline.params.files import preset, validated, with_overrides


@pytest.mark.parametrize(
    "text", ["Describe lane #1 and the weather", "Answer: the road", "&c. of the road", "- a list?", "2027-01-05", "#1"]
)
def test_text_arrives_whole(text):
    assert with_overrides({}, [f"caption.prompt={text}"]) == {"caption": {"prompt": text}}


@pytest.mark.parametrize(
    ("text", "value"), [("1e-3", 0.001), ("-4", -4), ("false", False), ("", None), ("[a, 1]", ["a", 1]), ("'3'", "3")]
)
def test_other_values_are_yaml(text, value):
    assert with_overrides({}, [f"key={text}"]) == {"key": value}


@pytest.mark.parametrize("change", ["train.stage1.steps=1", "runtime={workers: 1, checkpoint_minutes: 2}"])
def test_a_setting_that_the_command_would_ignore_is_refused(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    assert params_for("evaluate", ["runtime={workers: 3}"]).runtime.workers == 3
    with pytest.raises(UserError, match=r"`codrive evaluate` does not use (train.stage1.steps|runtime.checkpoint_min)"):
        params_for("evaluate", [change])


def test_ingest_refuses_the_options_of_another_source(tmp_path, ingest):
    with pytest.raises(UserError, match=r"does not use sources\.dash"):
        ingest(tmp_path, "sources.dash={root: x, stride: 3}")


@pytest.mark.parametrize(
    "change",
    [
        "runtime.collection=s3://KEY:hunter2/x@bucket/clips",
        "runtime.training.data=s3://bucket/data?secret_key=hunter2",
        "sources.mine.root=s3://KEY:a/hunter2@bucket",
    ],
)
def test_a_secret_is_refused_wherever_it_stands(change):
    with pytest.raises(UserError, match="must not hold credentials") as caught:
        validated(with_overrides(preset("quick"), [change]), "--set")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (MemoryError(), 1, "not enough memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), 1, "not enough memory"),
        (OSError(errno.ESTALE, "Stale file handle"), TRY_AGAIN, "Stale file handle"),
    ],
)
def test_faults_of_the_machine_end_in_a_message(capsys, error, status, words):
    with pytest.raises(SystemExit) as caught, explained():
        raise error
    assert caught.value.code == status
    assert words in capsys.readouterr().err
