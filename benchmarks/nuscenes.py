"""Indexing nuScenes' tables against nuscenes-devkit, each in a process of its own, on made-up rows of the real form."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.devkit import devkit_python
from benchmarks.measure import Result
from codrive.pipeline.ingest.readers.nuscenes import CHANNELS

# Records a scene: 3,100 in all, as in trainval.
SENSORS = dict.fromkeys(CHANNELS.values(), 234) | {"LIDAR_TOP": 391} | {f"RADAR_{number}": 261 for number in range(5)}
TABLES = "scene sample sample_data ego_pose sensor calibrated_sensor log map"
EMPTY = "attribute category instance visibility sample_annotation"  # the real annotations would slow only the devkit
MEASURED = """
import json, sys, time
from pathlib import Path
{imports}
started = time.perf_counter()
index = {index}
seconds = time.perf_counter() - started
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) / 1e3, sum({sums})]))
"""
OURS = MEASURED.format(
    imports="from codrive.pipeline.ingest.readers.nuscenes import read_tables",
    index="read_tables(Path(sys.argv[1], 'v1.0-trainval'), lambda channel: channel.startswith('CAM_FRONT'))",
    sums="channels['CAM_FRONT'].ego_poses[:, 4].sum() for _, channels in index",
)
DEVKIT = MEASURED.format(
    imports="from nuscenes.nuscenes import NuScenes",
    index="NuScenes('v1.0-trainval', sys.argv[1], verbose=False)",
    sums="index.get('ego_pose', row['ego_pose_token'])['translation'][0] "
    "for row in index.sample_data if row['channel'] == 'CAM_FRONT'",
)


def rows(scenes: int) -> Iterator[tuple[str, dict[str, Any]]]:
    random = np.random.default_rng(0)

    def tokens(count: int) -> list[str]:
        return [each.tobytes().hex() for each in random.integers(256, size=(count, 16), dtype=np.uint8)]

    def placed(count: int) -> list[dict[str, Any]]:
        return [{"rotation": row[:4], "translation": [*row[4:], 0.0]} for row in random.random((count, 6)).tolist()]

    yield from (("sensor", {"token": name, "channel": name, "modality": "camera"}) for name in SENSORS)
    yield "log", {"token": "log"}
    yield "map", {"token": "map", "log_tokens": ["log"], "filename": ""}
    for number, scene in enumerate(tokens(scenes)):
        yield "scene", {"token": scene, "name": f"scene-{number:04d}"}
        samples = tokens(40)
        yield from (("sample", {"token": sample, "scene_token": scene}) for sample in samples)
        for (channel, count), mount in zip(SENSORS.items(), tokens(len(SENSORS)), strict=True):
            yield "calibrated_sensor", {"token": mount, "sensor_token": channel} | placed(1)[0]
            chain = ["", *tokens(count), ""]
            for index, pose in enumerate(placed(count)):
                token = chain[index + 1]
                time = 1533151603000000 + 20_000_000 * (number * count + index) // count
                yield "ego_pose", {"token": token, "timestamp": time} | pose
                links = {"sample_token": samples[40 * index // count], "calibrated_sensor_token": mount}
                file = {"fileformat": "jpg", "is_key_frame": index % 6 == 0, "height": 900, "width": 1600}
                name = f"sweeps/{channel}/n008-2018-08-01-15-16-36-0400__{channel}__{time}.jpg"
                order = {"filename": name, "timestamp": time, "prev": chain[index], "next": chain[index + 2]}
                yield "sample_data", {"token": token, "ego_pose_token": token} | links | file | order


def write_tables(folder: Path, scenes: int) -> None:
    folder.mkdir()
    for name in EMPTY.split():
        (folder / f"{name}.json").write_text("[]")
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.json").open("w")) for name in TABLES.split()}
        started = set()
        for name, row in rows(scenes):
            files[name].write((",\n" if name in started else "[\n") + json.dumps(row, separators=(",\n", ": ")))
            started.add(name)
        for file in files.values():
            file.write("\n]")


def run() -> Iterator[Result]:
    for scenes in (850, 85):
        with tempfile.TemporaryDirectory() as root:
            write_tables(Path(root, "v1.0-trainval"), scenes)
            ours, theirs = (
                json.loads(subprocess.check_output([python, "-c", script, root]))
                for python, script in ((sys.executable, OURS), (str(devkit_python()), DEVKIT))
            )
        np.testing.assert_allclose(ours[2], theirs[2])
        name = f"nuScenes index, {scenes * sum(SENSORS.values()):,} rows"
        full = scenes == 850
        yield Result(f"{name}: time", ours[0], theirs[0], "s", target=5 if full else None)
        yield Result(f"{name}: memory", ours[1], theirs[1], "MB", target=4 if full else None)
