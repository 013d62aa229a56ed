"""`codrive evaluate` and `codrive export-cases`: the way in and out for other people's generators."""

import json
from pathlib import Path

import cv2
import numpy as np

from codrive.pipeline.clips.shards import posed_rows, read_clip
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.files import require_empty, resumable
from codrive.pipeline.core.progress import say_table
from codrive.pipeline.evaluate.benchmark import evaluate, values_of
from codrive.pipeline.evaluate.methods import Method
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.fingerprints import code_fingerprint


def evaluate_folder(clips: Path, videos: Path | None, params: Params, out: Path) -> None:
    methods = [Method("external", videos.absolute())] if videos else []
    with resumable(out) as store:
        metrics = values_of(evaluate(clips, methods, params, out, store, code_fingerprint("evaluate")))
        (out / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    say_table(metrics)


def export_cases(clips: Path, out: Path) -> int:
    """All that a generator may see, and nothing of the later frames."""
    require_empty(out)
    rows = posed_rows(clips)
    for row in rows:
        clip = read_clip(clips, row)
        assert clip.calibration is not None
        (folder := out / clip.id).mkdir(parents=True)
        for camera, frame in zip(clip.meta.cameras, np.concatenate(clip.frames()[:, :, 0]), strict=True):
            (folder / f"{camera}.png").write_bytes(cv2.imencode(".png", frame[..., ::-1])[1].tobytes())
        np.savez(folder / "cameras.npz", **vars(clip.calibration))
        case = {"prompt": clip.meta.description or "", "frames": clip.meta.frames, "rate": RATE}
        (folder / "case.json").write_text(json.dumps(case, indent=1))
    return len(rows)
