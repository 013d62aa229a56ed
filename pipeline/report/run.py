"""The run's report, reports/index.html, which opens from disk."""

import json
from typing import Any

import cv2
import numpy as np
import pyarrow.parquet as pq

from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.video import encode_video
from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import say
from codrive.pipeline.report.figures import plot_losses, plot_trajectories, tiled
from codrive.pipeline.report.pages import write_page

SHOWN_CASES = 12  # the first ones, whatever their scores
SHOWN_CAPTIONS = 10
ASSETS = layout.REPORTS / "assets"


def write_run_report(summary: dict[str, Any]) -> None:
    ASSETS.mkdir(parents=True, exist_ok=True)
    logs = [folder for folder in sorted(layout.LOGS.iterdir()) if folder.is_dir()]
    files = {folder.name: folder / "plots/metrics/loss.tsv" for folder in logs}
    plot_losses(
        {name: np.loadtxt(path, skiprows=1, ndmin=2) for name, path in files.items() if path.exists()},
        ASSETS / "losses.png",
    )
    write_page(
        "page.html.jinja",
        layout.REPORTS / "index.html",
        metrics=json.loads(layout.METRICS.read_text()),
        summary=summary,
        model=json.loads((layout.MODEL / "transformer/config.json").read_text()),
        pipeline=json.loads((layout.MODEL / "model_index.json").read_text()),
        stages={folder.name: json.loads((folder / "metrics.json").read_text()) for folder in logs},
        scenes=read_manifest(layout.BENCHMARK)["scene"].to_pylist(),
        cases=_cases(),
        captions=pq.read_table(layout.CAPTIONS).slice(0, SHOWN_CAPTIONS).to_pylist(),
    )
    say(f"Open {(layout.REPORTS / 'index.html').absolute()}")


def _cases() -> list[dict[str, Any]]:
    folders = layout.GENERATED / "codrive", layout.BENCHMARK
    scores = {(row["case"], row["method"]): row for row in pq.read_table(layout.SCORES / "cases.parquet").to_pylist()}
    drawings = json.loads((layout.SCORES / "drawings.json").read_text())
    cases: list[dict[str, Any]] = []
    for rows in zip(*(read_manifest(folder).slice(0, SHOWN_CASES).to_pylist() for folder in folders), strict=True):
        generated, recorded = map(read_clip, folders, rows, strict=False)
        assert recorded.calibration is not None
        name = recorded.id
        videos = [generated.frames(), recorded.frames()]
        drawn = [drawings[f"{method} {name}"] for method in ("codrive", "recorded")]
        (ASSETS / f"{name}.mp4").write_bytes(encode_video(tiled(videos, [each["boxes"] for each in drawn]), crf=18))
        plot_trajectories(
            recorded.calibration.world_from_camera, recorded.meta.vehicles, drawn[0]["paths"], ASSETS / f"{name}.png"
        )
        if not cases:
            layout.PREVIEW.write_bytes(
                cv2.imencode(".jpg", tiled(videos, [[], []])[recorded.meta.frames // 2][..., ::-1])[1].tobytes()
            )
        cases.append({"id": name, "meta": recorded.meta, "scores": scores[name, "codrive"]})
    return cases
