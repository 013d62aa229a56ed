import pytest

from codrive.pipeline.cli.init import init_workspace
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import BASES, PRESETS, preset, read_yaml, validated, with_overrides
from codrive.pipeline.params.paths import make_paths_absolute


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


def test_paths_keep_their_meaning_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bert").mkdir()
    (tmp_path / "town.xodr").touch()
    changes = ["sources.mine.root=videos", "encoders.text_model=bert", "simulate.pairs.towns=[town.xodr]"]
    values = with_overrides(preset("quick"), [*changes, "caption.prompt=bert"])
    make_paths_absolute(values, validated(values, "quick"))
    params = validated(values, "quick")
    assert params.sources["mine"].root == tmp_path / "videos"
    assert params.encoders.text_model == str(tmp_path / "bert")
    assert params.simulate.pairs.towns == (str(tmp_path / "town.xodr"),)
    assert params.caption.prompt == "bert"
    assert params.caption.model == preset("quick")["caption"]["model"]
