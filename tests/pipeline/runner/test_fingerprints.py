import shutil

import pytest
from pydantic.fields import FieldInfo

from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.base import Group, neutral
from codrive.pipeline.params.data import Source
from codrive.pipeline.runner import fingerprints
from codrive.pipeline.runner.fingerprints import ROOT, code_fingerprint, defaults_fingerprint
from codrive.pipeline.runner.stage import stage_names


@pytest.fixture
def changed_by(tmp_path):
    """The stages whose fingerprints change when text is added to a file of a copy of the source."""
    for package in ("models", "pipeline"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))

    def changed_by(file, text):
        before = {stage: code_fingerprint(stage, tmp_path) for stage in stage_names()}
        with (tmp_path / file).open("a") as source:
            source.write(text)
        return {stage for stage in before if code_fingerprint(stage, tmp_path) != before[stage]}

    return changed_by


def test_a_code_change_reaches_only_the_stages_that_run_it(changed_by):
    assert changed_by("pipeline/train/optimizers.py", "X = 1\n") == {"train"}
    assert changed_by("pipeline/report/page.html.jinja", "<p>\n") == {"report"}
    assert changed_by("models/attention.py", "X = 1\n") >= {"train", "generate"}


def test_words_change_nothing(changed_by):
    assert changed_by("pipeline/core/files.py", '# A comment.\n"""A docstring."""\n') == set()


def test_no_edit_of_code_alone_makes_costly_data_again(changed_by):
    assert not changed_by("pipeline/clips/video.py", "X = 1\n") & {"simulate", "ingest", "caption", "encode"}


def test_relative_imports_are_followed(changed_by):
    assert changed_by("pipeline/train/extra.py", "X = 0\n") == set()
    changed_by("pipeline/train/optimizers.py", "from .extra import X\n")
    assert changed_by("pipeline/train/extra.py", "X = False\n") == {"train"}


def test_the_hash_of_given_code_is_the_same_under_every_python():
    source = b'def f(a: int, b=0) -> str:\n    """Words."""\n    return f"{a!r:>4}" + {**b, 1: None}["x"]\n'
    assert fingerprints._parse(source, "codrive")[0] == "4f7f6c3b311cd9a"  # as Python 3.12 to 3.15 give it


def test_a_changed_default_reaches_the_stage_that_reads_it(monkeypatch):
    before = {stage: defaults_fingerprint(stage) for stage in stage_names()}
    monkeypatch.setitem(Source.model_fields, "val_share", FieldInfo.from_annotated_attribute(float, 0.5))
    assert {stage for stage in before if defaults_fingerprint(stage) != before[stage]} == {"ingest", "select"}


def test_a_new_parameter_changes_no_hash_until_it_is_used():
    class Before(Group):
        size: int

    class After(Before):
        noise: float = neutral(0.0)

    assert digest(After(size=1)) == digest(After(size=1, noise=0)) == digest(Before(size=1))
    assert digest(After(size=1, noise=0.1)) != digest(Before(size=1))
