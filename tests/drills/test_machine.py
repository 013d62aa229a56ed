import socket

import pytest

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import resumable, tree_hashes
from tests.drills.running import Run, limited, read_only, refused
from tests.pipeline.ingest.recordings import numbered_frames, write_video

pytestmark = pytest.mark.drill
OUTPUTS = {
    "simulate": "data/clips/simulated",
    "fit encoders": "outputs/encoders",
    "encode simulated": "data/latents/simulated",
    "train stage2": "outputs/stages/stage2",
    "generate": "outputs/generated",
    "evaluate": "outputs/scores",
    "report": "reports/assets",
}


def forget(workspace, stage):
    workspace.run("rm", "-rf", OUTPUTS[stage], f".codrive/state/{stage.replace(' ', '-')}")


@pytest.mark.long
@pytest.mark.parametrize("stage", OUTPUTS)
def test_a_disk_that_fills_up_is_named_and_the_next_run_is_right(workspace, stage, tried):
    if stage.startswith("encode"):
        workspace.set("cache.clips=all")
        workspace.stage(*stage.split())
    undisturbed = tree_hashes(workspace.root / OUTPUTS[stage])
    forget(workspace, stage)
    assert "disk seems to be full" in refused(
        "codrive", "stage", *stage.split(), cwd=workspace.root, preexec_fn=limited(fsize=4000)
    )
    workspace.run("rm", "-rf", OUTPUTS[stage])
    workspace.run("codrive", "stage", *stage.split())
    assert tree_hashes(workspace.root / OUTPUTS[stage]) == undisturbed
    tried("faults")


def test_a_truncated_unit_is_made_again_and_no_other(workspace, finished, tried):
    damaged, *others = sorted(workspace.root.glob(".codrive/state/simulate/*/*/*.tar"))
    damaged.write_bytes(damaged.read_bytes()[:999])
    before = [path.stat().st_mtime_ns for path in others]
    workspace.run("rm", "-rf", OUTPUTS["simulate"])
    workspace.run("codrive", "stage", "simulate")
    assert tree_hashes(workspace.root / "data/clips") == tree_hashes(finished.root / "data/clips")
    assert [path.stat().st_mtime_ns for path in others] == before
    tried("faults")


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("data/benchmark/*.tar", "export-cases data/benchmark --out new"),
        ("data/benchmark/manifest.parquet", "export-cases data/benchmark --out new"),
        pytest.param(
            "outputs/model/transformer/*.safetensors", "generate-cases data/benchmark --out new", marks=pytest.mark.long
        ),
        pytest.param(
            "outputs/model/text_encoder/*.safetensors",
            "generate-cases data/benchmark --out new",
            marks=pytest.mark.long,
        ),
        pytest.param(
            ".codrive/state/train-stage2/**/*.distcp", "export stage2 --step 4 --out new", marks=pytest.mark.long
        ),
        pytest.param(
            ".codrive/state/train-stage2/**/.metadata", "export stage2 --step 4 --out new", marks=pytest.mark.long
        ),
        pytest.param(".codrive/state/train-stage2/**/progress.json", "stage train stage2", marks=pytest.mark.long),
    ],
)
def test_a_truncated_file_is_named(workspace, pattern, command, tried):
    path = next(workspace.root.glob(pattern))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    output = refused("codrive", *command.split(), cwd=workspace.root)
    assert "damaged" in output or "could not be loaded" in output
    tried("faults")


def test_a_read_only_folder_is_named(tmp_path, tried):
    write_video(tmp_path / "a.mp4", numbered_frames(9))
    (out := tmp_path / "out").mkdir()
    with read_only(out) as prefix:
        assert "Permission denied: 'out" in refused(
            *prefix, "codrive", "ingest", "video", "a.mp4", "--out", "out", cwd=tmp_path
        )
    tried("faults")


@pytest.mark.long
@pytest.mark.parametrize(
    "command",
    [
        "evaluate data/benchmark",
        "export-cases data/benchmark",
        "generate-cases data/benchmark",
        "export stage5",
        "export-nuscenes data/benchmark",
        "sensitivity data/benchmark",
        "agreement",
        "generate scene.yaml",
    ],
)
def test_a_folder_with_the_users_files_is_left_alone(workspace, command, tried):
    (workspace.root / "mine").mkdir()
    (workspace.root / "mine/metrics.json").write_text("precious")
    before = tree_hashes(workspace.root / "mine")
    assert "is not empty" in refused("codrive", *command.split(), "--out", "mine", cwd=workspace.root)
    assert tree_hashes(workspace.root / "mine") == before
    tried("faults")


@pytest.mark.long
def test_an_unreachable_hub_is_named(workspace, tmp_path, tried):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_TOKEN": "hf_secret",
        }
        for change in ("encoders.text_model=some/model", "model.pretrained=some/model"):
            workspace.set(change)
            output = refused("codrive", "stage", "fit", "encoders", cwd=workspace.root, environment=hub)
            assert "some/model could not be loaded" in output
            assert "hf_secret" not in output
            tried("faults")


def test_two_commands_cannot_share_an_output_folder(tmp_path, tried):
    with resumable(tmp_path), pytest.raises(UserError, match="another command"), resumable(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
    tried("faults")


@pytest.mark.long
def test_a_second_run_and_cleaning_leave_a_running_one_alone(workspace, finished, tried):
    forget(workspace, "train stage2")
    workspace.run("rm", "-rf", ".dvc/cache")
    first = Run("dvc", "repro", "--single-item", "train@stage2", cwd=workspace.root)
    assert first.wait_for("> codrive stage train")
    second = Run("dvc", "repro", "--single-item", "train@stage2", cwd=workspace.root)
    assert "busy" in second.communicate(timeout=120)[0]
    assert "another process" in refused("codrive", "clean", "train-stage2", cwd=workspace.root)
    first.finish()
    assert tree_hashes(workspace.root / "outputs/stages") == tree_hashes(finished.root / "outputs/stages")
    tried("faults", 2)


def test_state_is_listed_and_cleaned_without_touching_outputs(workspace):
    assert "train-stage5" in workspace.run("codrive", "clean")
    workspace.run("codrive", "clean", "all")
    assert not list(workspace.root.glob(".codrive/state/*/"))
    assert workspace.repro() == set()
