import io
import json
import os
import struct
import zlib
from dataclasses import replace

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clips, read_manifest, write_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import preset, validated, with_overrides
from tests.drills.running import cost, limited, refused
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import numbered_frames, write_kitti, write_video
from tests.pipeline.ingest.test_cutting import panning

pytestmark = pytest.mark.drill
CAP = limited(data=2_000_000_000, cpu=15)
SMALL = ["--set", "clips={frames: 9, height: 48, width: 80}", "--set", "runtime.workers=1"]


def huge_image(root):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0))
    for index in range(9):
        datasets.save(root / f"{index}.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(99))))


def huge_record(root):
    crc = google_crc32c.value(length := struct.pack("<Q", 1 << 40))
    datasets.save(root / "a.tfrecord", length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32))


def huge(path):
    datasets.save(path, b"")
    os.truncate(path, 50 * 10**9)


def many_vehicles(root):
    for number in range(27):
        datasets.save(root / f"scene/{number}/center.csv", b"")


@pytest.mark.parametrize(
    ("write", "command", "message"),
    [
        (huge_image, "ingest video in", "8192 pixels"),
        (huge_record, "ingest waymo in", "the limit is 268,435,456"),
        (lambda root: (write_kitti(root), huge(root / "poses.txt")), "ingest video in", "limit of 200 MB"),
        (
            lambda root: huge(root / "v1.0-mini/scene.json") or huge(root / "v1.0-mini/sensor.json"),
            "ingest nuscenes in",
            "limit of 200 MB",
        ),
        (lambda root: huge(root / "town.xodr"), "plan --map in/town.xodr", "limit of 200 MB"),
        (lambda root: huge(root.parent / "params.yaml"), "ingest video in", "limit of 1 MB"),
        (many_vehicles, "ingest logs in", "the limit is 26"),
        (write_kitti, "ingest video in --frames 1000001", "1001"),
    ],
)
def test_input_past_a_limit_is_refused_quickly(tmp_path, write, command, message, tried):
    write(tmp_path / "in")
    settings = SMALL if command.startswith("ingest") else []
    assert message in refused("codrive", *command.split(), *settings, "--out", "out", cwd=tmp_path, preexec_fn=CAP)
    tried("inputs")


def assert_scales(small, large):
    """Start-up is in both, so this catches what grows with the square, not a constant factor."""
    assert large[0] < 11 * small[0]
    assert large[1] < 1.25 * small[1]


@pytest.mark.long
def test_ten_times_the_scenes_and_the_length(tmp_path, tried):
    write_video(tmp_path / "one.mp4", panning(18))
    for count in (100, 1000):
        (tmp_path / f"scenes{count}").mkdir()
        for index in range(count):
            os.link(tmp_path / "one.mp4", tmp_path / f"scenes{count}/{index}.mp4")
        write_video(tmp_path / f"length{count}/a.mp4", (panning(100) + panning(100)[::-1]) * (count // 5))
    for name in ("scenes", "length"):
        assert_scales(
            *(
                cost("codrive", "ingest", "video", f"{name}{n}", *SMALL, "--out", f"{name}{n}-out", cwd=tmp_path)
                for n in (100, 1000)
            )
        )
    tried("inputs", 2)


@pytest.mark.long
def test_ten_times_the_simulated_clips_and_the_cases(workspace, tried):
    costs, clip = [], next(read_clips(workspace.root / "data/benchmark"))
    for count in (6, 60):
        workspace.set(f"simulate.pairs.cases={4 * count}")
        workspace.run("rm", "-rf", ".codrive/state/simulate", "data/clips/simulated")
        (folder := workspace.root / f"cases{count}").mkdir()
        write_shard(folder, "cases", (replace(clip, id=f"case{index}") for index in range(count)))
        commands = (
            "stage simulate",
            f"generate-cases {folder.name} --out videos{count}",
            f"evaluate {folder.name} --videos videos{count}/codrive --out scores{count}",
        )
        costs.append([cost("codrive", *command.split(), cwd=workspace.root) for command in commands])
    for small, large in zip(*costs, strict=True):
        assert_scales(small, large)
        tried("inputs")


@pytest.fixture
def clip(tmp_path, ingest):
    write_video(tmp_path / "in/a.mp4", numbered_frames(9))
    return ingest(tmp_path / "in")[0]


@pytest.mark.parametrize("column", ["id", "shard"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path, clip, column, tried):
    table = read_manifest(tmp_path / "out")
    changed = pa.Table.from_pylist([table.to_pylist()[0] | {column: "../../x.tar"}], table.schema)
    pq.write_table(changed, tmp_path / "out/manifest.parquet")
    with pytest.raises(UserError, match="not a plain name"):
        read_manifest(tmp_path / "out")
    tried("inputs")


def test_a_clip_can_hold_neither_a_pickle_nor_a_path(clip, tried):
    np.savez(pickled := io.BytesIO(), world_from_camera=np.array([print]), intrinsics=np.eye(3))
    meta = json.dumps(clip.meta.model_dump() | {"vehicles": ["../a"]})
    for members, message in (({"cameras.npz": pickled.getvalue()}, "pickle"), ({"meta.json": meta}, "vehicles")):
        with pytest.raises(UserError, match=message):
            Clip.from_sample(clip.to_sample() | members)
        tried("inputs")


def test_a_table_cannot_name_a_file_outside_its_dataset(tmp_path, ingest, tried):
    datasets.write_nuscenes(tmp_path / "in")
    path = tmp_path / "in/v1.0-trainval/sample_data.json"
    path.write_text(path.read_text().replace('"samples/', '"../in/samples/'))
    with pytest.raises(UserError, match="outside the dataset"):
        ingest(tmp_path / "in", kind="nuscenes")
    tried("inputs")


@pytest.mark.parametrize("setting", ["collection={}", "training.data={}", "vllm.urls=['{}']"])
def test_credentials_in_a_url_are_refused_without_being_shown(setting, tried):
    with pytest.raises(UserError) as caught:
        validated(with_overrides(preset("quick"), ["runtime." + setting.format("https://me:hunter2@host/x")]), "")
    assert "hunter2" not in str(caught.value)
    tried("inputs")
