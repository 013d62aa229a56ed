"""What an earlier CoDrive wrote must keep opening. v1.tar.xz is never made anew; a new format gets its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from codrive.pipeline.clips.shards import read_clips, read_manifest
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.scores import read_summary
from codrive.pipeline.evaluate.summary import table
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.model_io.loading import load_pipeline
from codrive.pipeline.params.training import Recipe
from codrive.pipeline.train.checkpoints import load_tensors, read_progress
from codrive.pipeline.train.model import build
from codrive.pipeline.train.optimizers import Updater


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    shutil.unpack_archive(Path(__file__).with_name("v1.tar.xz"), folder := tmp_path_factory.mktemp("v1"), filter="data")
    return folder


def test_a_stored_model_still_makes_its_video_from_a_stored_clip(stored):
    (clip,) = read_clips(stored / "clips")
    assert clip.truth.depth.shape[:2] == clip.frames().shape[:2] == (2, 3)
    video = load_pipeline(stored / "model", "cpu")(
        clip.frames()[:, :, 0], clip_cameras(clip), clip.meta.description, generator=torch.Generator().manual_seed(0)
    )
    assert np.abs(video[:, :, -1].astype(int) - np.load(stored / "expected.npz")["frames"]).mean() < 0.1


def test_a_stored_checkpoint_still_loads(stored, quick):
    progress = read_progress(stored / "checkpoint")
    updater = Updater(build(progress.start, torch.device("cpu")), Recipe(**dict(quick.train.recipe)))
    load_tensors(stored / "checkpoint", state := updater.state())
    assert state["step.proj_out.weight"] == len(progress.history)
    assert np.array_equal(updater.weights["proj_out.weight"].detach(), np.load(stored / "expected.npz")["proj_out"])


def test_stored_scores_still_give_their_table(stored):
    cells = table(pq.read_table(stored / "scores/cases.parquet").to_pylist(), reference=None)
    tables = read_summary(stored / "scores")["tables"]["all"]
    assert cells["recorded"]["ade"]["value"] == tables["recorded"]["ade"]["value"] > 0


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("model/transformer/config.json", lambda folder: load_pipeline(folder, "cpu")),
        ("checkpoint/progress.json", read_progress),
        ("scores/summary.json", read_summary),
        ("clips/manifest.parquet", read_manifest),
    ],
)
def test_a_newer_format_is_refused_by_name(stored, tmp_path, file, read):
    path = shutil.copytree(stored, tmp_path / "v99") / file
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        pq.write_table(pq.read_table(path).replace_schema_metadata({"format_version": "99"}), path)
    with pytest.raises(UserError, match=r"v99.* format 99"):
        read(tmp_path / "v99" / Path(file).parts[0])
