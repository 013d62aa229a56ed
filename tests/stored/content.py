"""Small samples of what the costly stages make, summed up so that they agree across machines.

After raising one of CONTENT_VERSIONS, or RENDERER_VERSION, renew its record with `python -m tests.stored.content`.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from safetensors.torch import load

from codrive.pipeline.caption.captioner import RESULT, Answer, Captioner
from codrive.pipeline.clips.shards import read_clips, read_manifest, read_sample
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.model_io.encoder import Encoder
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.params.simulation import Simulate
from codrive.pipeline.runner.fingerprints import CONTENT_VERSIONS
from codrive.pipeline.simulate.builtin import RENDERER_VERSION
from codrive.pipeline.simulate.collection import ShardWorker, list_shards
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.recordings import write_video
from tests.pipeline.ingest.test_cutting import panning

VERSIONS = CONTENT_VERSIONS | {"simulate": [CONTENT_VERSIONS["simulate"], RENDERER_VERSION]}
HERE = Path(__file__).parent
SIZE = ClipSize(frames=9, height=32, width=48, crf=10)
# By a key's last word. Video encoders and CPUs round differently; all else must be equal.
TOLERANCES = {"pixels": 2.0, "nearness": 0.003, "geometry": 0.002, "latents": 0.02}


def record_path(stage):
    return HERE / "content" / f"{stage}.json"


def means(values, parts=12):
    """Of equal runs of the values."""
    flat = np.asarray(values, float).ravel()
    return [round(part.mean(), 4) for part in np.array_split(flat, min(parts, len(flat)))] if len(flat) else []


def blocks(pictures):
    """The mean colours of 2x3 blocks of each picture."""
    *_, height, width, _ = pictures.shape
    return pictures.reshape(-1, 2, height // 2, 3, width // 3, 3).mean(axis=(2, 4)).round(1).ravel().tolist()


def summary_of_clips(folder):
    summary = {}
    for clip in read_clips(folder):
        meta = clip.meta
        own = {
            "meta": meta.model_dump(mode="json", exclude={"details"}),
            "members": sorted(clip.to_sample()),
            "pixels": blocks(clip.frames()[0, :, [0, -1]]),
        }
        if cameras := clip.calibration:
            own["camera geometry"] = cameras.world_from_camera[[0, -1], :, :, :3].round(4).ravel().tolist()
            own["lens geometry"] = cameras.intrinsics.round(4).ravel().tolist()
        if clip.actors is not None:
            own["actors"] = clip.actors.kinds.tolist()
            own["actor geometry"] = means(clip.actors.poses) + means(clip.actors.sizes) + means(clip.actors.present)
        if clip.truth:
            own["nearness"] = means(1 / clip.truth.depth.astype(float))
        summary |= {f"{clip.id} {key}": value for key, value in own.items()}
    return summary


def filmed(folder):
    params = validated(with_overrides(preset("smoke"), [f"clips={SIZE.model_dump_json()}"]), "smoke")
    # Stored, so that a change of the presets is no change of content.
    settings = json.loads(record_path("simulate-settings").read_text())
    params = params.model_copy(update={"simulate": Simulate.model_validate(settings)})
    worker = ShardWorker("builtin", params)
    cases = [
        shard[0]
        for name in ("pairs", "stand_in")
        for shard in list_shards(name, params.simulate.sets[name], params.simulate).values()
    ]
    worker(cases, folder)
    worker.close()
    return summary_of_clips(folder)


def cut(folder):
    datasets.write_nuscenes(folder / "nuscenes", labelled=True)
    datasets.write_waymo_v1(folder / "waymo", labelled=True)
    datasets.write_pandaset(folder / "pandaset")
    write_video(folder / "video/a.mp4", panning(50), rate=25)
    sources = {kind: Source(kind=kind, root=folder / kind) for kind in ("nuscenes", "waymo", "pandaset", "video")}
    ingest(sources, SIZE, folder / "clips", folder / "store", "code", workers=1)
    return summary_of_clips(folder / "clips")


def stored_clip(folder):
    shutil.unpack_archive(HERE / "v1.tar.xz", folder, filter="data")
    (folder / "out").mkdir()
    return read_manifest(folder / "clips").to_pylist()


def captioned(folder):
    """What a model is asked, and what becomes of its answers. The model's own words are its weights' business."""
    answers = [Answer("A long", False), Answer("I cannot say.", True), Answer(" Fog.\nThe car turns left.", True)]
    summary = {}

    class ScriptedModel:
        def ask(self, questions, temperature, seed):
            (question,) = questions
            summary[f"attempt {seed}"] = [question.max_tokens, temperature]
            summary[f"attempt {seed} pixels"] = means(question.images(), parts=24)
            return [answers[seed]]

    settings = validated(with_overrides(preset("quick"), ["caption={frames: 2, max_tokens: 10}"]), "quick").caption
    rows = stored_clip(folder)
    Captioner(ScriptedModel, settings, folder / "clips")(rows, folder / "out")
    return summary | json.loads((folder / "out" / RESULT).read_text())


def encoded(folder):
    rows = stored_clip(folder)
    Encoder(folder / "model", folder / "clips", (), "cpu")(rows, folder / "out")
    (row,) = read_manifest(folder / "out").to_pylist()
    with (folder / "out" / row["shard"]).open("rb") as file:
        sample = read_sample(file, file.name, row)
    summary = {}
    for member in sorted(sample.keys() - {"__key__"}):
        for name, tensor in load(sample[member]).items():
            values = tensor.double().nan_to_num().numpy()
            scale = max(np.abs(values).mean(), 1e-6) if values.size else 1
            summary[f"{member} {name} shape"] = list(values.shape)
            summary[f"{member} {name} latents"] = [
                round(np.log(scale), 4),
                *means(values / scale),
                *means(abs(values) / scale),
            ]
    return summary


MAKERS = {"simulate": filmed, "ingest": cut, "caption": captioned, "encode": encoded}


def differences(recorded, made):
    """The keys whose values differ by more than machines do."""

    def agrees(key):
        tolerance = TOLERANCES.get(key.rpartition(" ")[2])
        if tolerance is None or len(recorded[key]) != len(made[key]):
            return recorded[key] == made[key]
        return np.allclose(recorded[key], made[key], atol=tolerance, rtol=0)

    return sorted(recorded.keys() ^ made.keys() | {key for key in recorded.keys() & made.keys() if not agrees(key)})


def renew():
    """Only the records whose version was raised, so that a change cannot be recorded without it."""
    for stage, version in VERSIONS.items():
        path = record_path(stage)
        if path.exists() and json.loads(path.read_text())["version"] == version:
            continue
        with tempfile.TemporaryDirectory() as folder:
            record = {"version": version} | MAKERS[stage](Path(folder))
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"Recorded version {version} of {stage}")


if __name__ == "__main__":
    renew()
