import shutil

import pytest

from codrive.pipeline.cli.init import init_workspace
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import BASES, PRESETS, preset, read_yaml, validated, with_overrides
from codrive.pipeline.runner.fingerprints import ROOT, code_fingerprint


@pytest.mark.parametrize("name", ["quick", *BASES])
def test_a_workspace_holds_its_preset(tmp_path, name):
    init_workspace(tmp_path, name, ["sources.mine.root=~/my videos"])
    expected = validated(with_overrides(preset(name), ["sources.mine.root=~/my videos"]), name, for_training=True)
    assert validated(read_yaml(tmp_path / "params.yaml"), name) == expected
    assert expected.sources["mine"].root.is_absolute()
    with pytest.raises(UserError, match="exists already"):
        init_workspace(tmp_path, name)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.atention=local", "model: unknown key 'atention'. Did you mean 'attention'?"),
        ("model.attention=locl", "'interleaved', 'local' or 'global'"),
        ("clips.frames=60", "57 or 61"),
        ("clips.width=84", "multiples of 8"),
        ("train.stage1.learning_rate=.nan", "finite"),
        ("train.stage1.tasks=[{sources: [nuscenes]}]", "'nuscenes', which is none of"),
        ("sources.pairs.root=x", "reserved"),
        ("sources.a/b.root=x", "should match pattern"),
        ("clips", "key=value"),
    ],
)
def test_mistakes_are_explained(override, message):
    with pytest.raises(UserError, match=message):
        validated(with_overrides(preset("quick"), [override]), "params.yaml", for_training=True)


def test_a_file_saved_on_windows_reads_the_same(tmp_path, quick):
    text = (PRESETS / "quick.yaml").read_text()
    assert "weight_decay: 0.01" in text
    text = "\ufeff" + text.replace("weight_decay: 0.01", "weight_decay: 1e-2").replace("\n", "\r\n")
    (tmp_path / "params.yaml").write_bytes(text.encode())
    assert validated(read_yaml(tmp_path / "params.yaml"), "params.yaml") == quick


def test_a_code_change_reaches_only_the_stages_that_run_it(tmp_path):
    for package in ("models", "pipeline"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))

    def changed_by(file, line):
        stages = ("simulate", "encode", "train", "generate", "report")
        before = {stage: code_fingerprint(stage, tmp_path) for stage in stages}
        with (tmp_path / file).open("a") as source:
            source.write(line)
        return {stage for stage in stages if code_fingerprint(stage, tmp_path) != before[stage]}

    assert changed_by("pipeline/simulate/builtin/cars.py", "X = 1\n") == {"simulate"}
    assert changed_by("pipeline/train/optimizers.py", "X = 1\n") == {"train"}
    assert changed_by("pipeline/report/page.html.jinja", "<p>\n") == {"report"}
    assert changed_by("models/attention.py", "X = 1\n") >= {"train", "generate"}
    assert changed_by("models/attention.py", "# a comment\n") == set()
