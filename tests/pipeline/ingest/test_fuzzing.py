"""Whatever is done to a file that we parse, the result is clips or a message."""

import os
import re
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.params.files import PRESETS, read_yaml, validated
from codrive.pipeline.scenes.manoeuvres import from_manoeuvres
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_kitti, write_video
from tests.pipeline.ingest.test_readers import OPENDV

ROUNDS = int(os.environ.get("CODRIVE_FUZZ_ROUNDS", 6))
WORDS = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"1e300",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'"../x"',
    b"9" * 30,
    b"\xff",
    b"\n",
    b"[" * 3000,
]
PARSED = {".json", ".jsonl", ".csv", ".txt", ".yaml", ".tfrecord", ".parquet", ".mp4", ".mkv"}


def mutated(data, random):
    """Cut, spliced, or with one word exchanged, which most often leaves the syntax whole."""
    words = [match.span() for match in re.finditer(rb'"[^"\n]*"|[\w.+-]+|\[[^][]*\]', data)]
    start, end = words[random.integers(len(words))]
    kind = random.integers(8)
    if kind == 0:
        return data[:start]
    if kind == 1:
        return data[:start] + data[random.integers(len(data)) :]
    return data[:start] + WORDS[random.integers(len(WORDS))] + data[end:]


def write_opendv(root):
    datasets.save(root / "OpenDV-YouTube.csv", OPENDV.encode())
    write_video(root / "abcdefghijk.mkv", numbered_frames(45))


WRITERS = {
    "nuscenes": partial(datasets.write_nuscenes, labelled=True),
    "openmars": datasets.write_openmars,
    "waymo v1": partial(datasets.write_waymo_v1, labelled=True),
    "waymo v2": datasets.write_waymo_v2,
    "pandaset": datasets.write_pandaset,
    "covla": partial(datasets.write_covla, full=True),
    "logs": datasets.write_logs,
    "opendv": write_opendv,
    "video": write_kitti,
}


@pytest.mark.drill
@pytest.mark.parametrize("name", WRITERS)
def test_damaged_datasets(tmp_path, name, tried):
    WRITERS[name](tmp_path / "in")
    files = sorted(path for path in (tmp_path / "in").rglob("*") if path.suffix in PARSED)
    sources = {"own": Source(kind=name.split()[0], root=tmp_path / "in")}
    size = ClipSize(frames=9, height=16, width=32, crf=30)

    def cut(key):
        return ingest(sources, size, tmp_path / "out", tmp_path / "store", key, workers=1)

    assert cut("clean") > 0
    for seed in range(ROUNDS):
        random = np.random.default_rng(seed)
        clean = (path := files[random.integers(len(files))]).read_bytes()
        path.write_bytes(mutated(clean, random))
        with suppress(UserError), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            assert cut(str(seed)) == len([clip.frames() for clip in read_clips(tmp_path / "out")])
        path.write_bytes(clean)
        tried("inputs")


@pytest.mark.drill
def test_damaged_parameters_and_manoeuvres(tmp_path, tried):
    validated(read_yaml(PRESETS / "quick.yaml"), "params.yaml", for_training=True)
    assert len(from_manoeuvres("straight 20 m, left 90°, right 30°", np.zeros(4), 7.0)) > 20
    for random in map(np.random.default_rng, range(ROUNDS)):
        (tmp_path / "params.yaml").write_bytes(mutated((PRESETS / "quick.yaml").read_bytes(), random))
        with suppress(UserError):
            validated(read_yaml(tmp_path / "params.yaml"), "params.yaml", for_training=True)
        text = mutated("straight 20 m, left 90°, right 30°".encode(), random).decode(errors="replace")
        with suppress(UserError, BadRecording):
            assert np.isfinite(from_manoeuvres(text, np.zeros(4), 7.0)).all()
        tried("inputs", 2)
