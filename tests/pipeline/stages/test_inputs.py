"""What DVC cannot see for itself: raw data, local models, leaks, and edits through a link."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from codrive.pipeline.cli.export import export_stage
from codrive.pipeline.cli.init import init_workspace
from codrive.pipeline.cli.upgrade import upgrade_workspace
from codrive.pipeline.clips.shards import read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import model_hashes, read_record, tree_hashes, write_record
from codrive.pipeline.ingest.stamps import record_sources
from codrive.pipeline.params.data import Source
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.params.training import Task
from codrive.pipeline.runner.stage import stage_context
from codrive.pipeline.simulate.collection import require_unseen_maps
from codrive.pipeline.stages import fingerprint
from codrive.pipeline.train.saved_run import SavedRun
from codrive.pipeline.train.selection import places, select
from tests.pipeline.ingest.datasets import save
from tests.pipeline.workspaces import Workspace


@pytest.fixture
def new(tmp_path, monkeypatch):
    """A workspace in which nothing has run."""
    init_workspace(tmp_path / "new", "smoke")
    monkeypatch.chdir(tmp_path / "new")
    return Workspace(tmp_path / "new")


def fingerprints():
    with stage_context("fingerprint", "") as context:
        fingerprint.run(context)
    return {path.name: path.read_text() for path in layout.FINGERPRINTS.iterdir()}


def changed_since(before):
    return {name for name, value in fingerprints().items() if value != before[name]}


@pytest.mark.parametrize(("key", "stage"), [("train.stage2.start", "start-stage2"), ("caption.model", "caption")])
def test_a_local_model_counts_by_its_content(new, key, stage):
    save(Path("mine/model.safetensors"), b"one")
    new.set(f"{key}=mine")
    before = fingerprints()
    save(Path("mine/model.safetensors"), b"one")
    assert changed_since(before) == set()
    save(Path("mine/model.safetensors"), b"two")
    assert changed_since(before) == {stage}


def test_a_librarys_version_stamp_does_not_make_a_model_another(tmp_path):
    def hashes(**config):
        save(tmp_path / "vae/config.json", config)
        return model_hashes(tmp_path)

    assert hashes(width=8, _diffusers_version="0.43") == hashes(width=8, _diffusers_version="0.44") != hashes(width=9)


def test_a_clone_needs_no_raw_data_until_it_must_cut_it_again(new, capsys):
    save(raw := Path("datasets/dash/a.mp4"), b"video")
    new.set("sources.dash.root=datasets/dash")
    before = fingerprints()
    record_sources()
    shutil.rmtree(".codrive")
    raw.unlink()
    assert changed_since(before) == set()
    assert "datasets/dash, which is empty" in capsys.readouterr().err

    new.set("clips.crf=30")
    with pytest.raises(UserError, match="needs the sources cut again"):
        fingerprints()
    new.set("clips.crf=10")

    save(raw, b"video")
    assert changed_since(before) == set()
    save(raw, b"other")
    assert changed_since(before) == {"sources"}


def test_an_experiments_copy_of_the_workspace_finds_what_git_ignores(new, monkeypatch):
    save(Path("datasets/dash/a.mp4"), b"video")
    new.set("sources.dash.root=datasets/dash")
    before = fingerprints()
    copy = new.root / ".dvc/tmp/exps/standalone/tmp1"
    init_workspace(copy, "smoke", ["sources.dash.root=datasets/dash"])
    monkeypatch.chdir(copy)
    assert changed_since(before) == set()


def test_upgrading_links_aside_the_clips_that_would_be_filmed_anew(new, capsys):
    save(manifest := layout.SIMULATED_CLIPS / "pairs/manifest.parquet", b"rows")
    fingerprints()
    upgrade_workspace()
    assert not Path("datasets").exists()
    assert len(read_manifest(layout.SIMULATED_CLIPS / "long")) == 0  # so that the stage can be frozen

    (layout.FINGERPRINTS / "simulate").write_text("an earlier version's")
    upgrade_workspace()
    (kept,) = Path("datasets").glob("*/pairs/manifest.parquet")
    assert kept.samefile(manifest)
    assert "dvc freeze simulate" in capsys.readouterr().out


@pytest.mark.slow
def test_outputs_are_stored_once_and_one_that_is_edited_in_place_is_made_again(new):
    new.repro("simulate")
    expected = tree_hashes(Path("data"))
    shard = next(layout.SIMULATED_CLIPS.glob("pairs/*.tar"))
    assert shard.stat().st_nlink == 3  # the output, the resume state and DVC's cache
    shard.chmod(0o644)
    with shard.open("r+b") as file:
        file.write(b"edited")
    shard.chmod(0o444)
    assert new.repro("simulate") == {"simulate"}
    assert tree_hashes(Path("data")) == expected


def test_export_gives_the_output_and_not_an_abandoned_runs_checkpoint(workspace):
    saved = SavedRun.of_stage("stage2")
    write_record(saved.settings, read_record(saved.settings) | {"learning_rate": 0.5})
    saved.finished.unlink()
    save(layout.CHECKPOINTS / "stage2/marker", b"of the output")
    export_stage("stage2", None, workspace.params, Path("exported"))
    assert Path("exported/transformer/marker").exists()
    with pytest.raises(UserError, match="a run with other settings"):
        export_stage("stage2", 1, workspace.params, Path("checkpoint"))


def test_carlas_layered_copy_of_a_town_is_the_same_town():
    changes = ["simulate.pairs.towns=[Town01]", "simulate.benchmark.towns=[Town01_Opt]"]
    with pytest.raises(UserError, match="Town01_Opt is a benchmark town and a training town"):
        validated(with_overrides(preset("node"), changes), "node")


def test_a_map_is_known_by_its_roads(samples, tmp_path):
    def check(benchmark):
        changes = [f"simulate.pairs.towns=[{samples}/carla/Town02.xodr]", f"simulate.benchmark.towns=[{benchmark}]"]
        require_unseen_maps(validated(with_overrides(preset("smoke"), changes), "smoke").simulate)

    check(samples / "carla/Town01.xodr")
    (tmp_path / "mine.xodr").write_text((samples / "carla/Town02.xodr").read_text() + "<!-- revised -->")
    with pytest.raises(UserError, match="has the roads of the training town"):
        check(tmp_path / "mine.xodr")


def test_scenes_are_the_same_only_where_their_recordings_are():
    sources = {
        "fleet": Source(kind="logs", root="fleet"),
        "own": Source(kind="logs", root="own"),
        "fleet_again": Source(kind="logs", root="own/../fleet"),
        "mars": Source(kind="openmars", root="here"),
        "mars_copy": Source(kind="openmars", root="there"),
    }

    def same(first, second):
        return len(places(pa.table({"source": [first, second], "scene": ["001"] * 2}), sources)) == 1

    assert not same("fleet", "own")
    assert same("fleet", "fleet_again")
    assert same("mars", "mars_copy")


def test_a_source_that_a_task_cannot_use_is_named(quick, capsys):
    shared = {"split": "train", "vehicles": 1, "views": 1, "frames": 999}
    clips = pa.Table.from_pylist([shared | {"source": name, "posed": name == "kitti"} for name in ("kitti", "dash")])
    stage = quick.train.stage2.model_copy(update={"tasks": [Task(sources=("kitti", "dash"))], "steps": 1})
    assert select(clips, "stage2", stage, ())["source"].to_pylist() == ["kitti"]
    assert "train.stage2 leaves out dash" in capsys.readouterr().err
