"""`codrive evaluate` and `codrive export-cases`: the way in and out for other people's generators."""

import json
from pathlib import Path

import cv2
import numpy as np

from codrive.pipeline.clips.shards import read_clip
from codrive.pipeline.clips.suites import case_rows
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.files import require_empty, resumable
from codrive.pipeline.evaluate.benchmark import evaluate
from codrive.pipeline.evaluate.methods import Method
from codrive.pipeline.evaluate.scores import metrics_of, say_scores, write_metrics
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.fingerprints import code_fingerprint
from codrive.pipeline.scenes.from_case import write_scene_file


def evaluate_folder(clips: Path, videos: Path | None, params: Params, out: Path) -> None:
    methods = [Method("external", videos.absolute())] if videos else []
    with resumable(out) as store:
        cells = evaluate(clips, case_rows(clips), methods, params, out, store, code_fingerprint("evaluate"))
        write_metrics(metrics_of(cells), out / "metrics.json")
    say_scores(cells)


def export_cases(clips: Path, out: Path) -> int:
    """All that a generator may see, and nothing of the later frames."""
    require_empty(out)
    rows = case_rows(clips)
    for row in rows:
        clip = read_clip(clips, row)
        (folder := out / clip.id).mkdir(parents=True)
        for camera, frame in zip(clip.meta.cameras, np.concatenate(clip.frames()[:, :, 0]), strict=True):
            (folder / f"{camera}.png").write_bytes(cv2.imencode(".png", frame[..., ::-1])[1].tobytes())
        if clip.calibration:
            np.savez(folder / "cameras.npz", **vars(clip.calibration))
            write_scene_file(clip, folder)
        if clip.actors:
            np.savez(folder / "actors.npz", **vars(clip.actors))
        case = {"prompt": clip.meta.description or "", "frames": clip.meta.frames, "rate": RATE}
        (folder / "case.json").write_text(json.dumps(case, indent=1))
    return len(rows)
