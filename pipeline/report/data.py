"""The data report: what a set of ingested clips holds, and what was left out. One file, which opens from disk."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from codrive.pipeline.clips.findings import Findings, read_findings
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import project
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.video import decode_video
from codrive.pipeline.report.pages import write_page

SAMPLES = 4
CAUSES = 5  # shown for each reason
VIEW_WIDTH = 400
HALF_TRACK = 0.9  # metres


def write_data_report(clips: Path, page: Path) -> None:
    scenes: dict[str, list[Findings]] = defaultdict(list)
    for findings in read_findings(clips):
        scenes[findings.source].append(findings)
    manifest = read_manifest(clips)
    sources = {name: _source(own, manifest.filter(pc.field("source") == name), clips) for name, own in scenes.items()}
    write_page("data.html.jinja", page, sources=sources)


def _source(scenes: Sequence[Findings], rows: pa.Table, clips: Path) -> dict[str, Any]:
    kept = [clip for scene in scenes for clip in scene.kept]
    causes = defaultdict(list)
    for scene in scenes:
        for rejection in scene.rejected:
            causes[rejection.reason].append(f"{scene.scene}: {rejection.cause}")
    # From the sharpest left turn to the sharpest right one, where a wrong sign shows most.
    moving = np.flatnonzero(~rows["still"].to_numpy()).tolist() or [0]
    moving.sort(key=lambda index: -(kept[index].turn or 0))
    shown = [moving[place] for place in np.unique(np.linspace(0, len(moving) - 1, SAMPLES).astype(int))]
    motion = np.array([(clip.speed, clip.turn) for clip in kept if clip.speed is not None])
    return {
        "scenes": len({scene.scene for scene in scenes if scene.kept}),
        "splits": Counter(rows["split"].to_pylist()),
        "hours": sum(clip.seconds for clip in kept) / 3600,
        "still": pc.mean(rows["still"]).as_py(),
        "gaps": sum(scene.gaps for scene in scenes),
        "rejections": {reason: (len(own), own[:CAUSES]) for reason, own in sorted(causes.items())},
        "histograms": _histograms(motion) if len(motion) else None,
        "samples": {row["id"]: _encoded(with_path(read_clip(clips, row))) for row in rows.take(shown).to_pylist()},
    }


def with_path(clip: Clip) -> np.ndarray:
    """The first frames, a row for each vehicle, with the tracks that it will leave on the road."""
    meta = clip.meta
    scale = VIEW_WIDTH / meta.width
    images = [cv2.resize(decode_video(clip.videos[name], [0])[0], None, fx=scale, fy=scale) for name in meta.cameras]
    grid = np.reshape(images, (len(meta.vehicles), len(meta.views), *images[0].shape))
    for vehicle, view in np.ndindex(grid.shape[:2]) if clip.calibration else []:
        assert clip.calibration is not None
        poses = clip.calibration.world_from_camera[:, vehicle]
        middle = poses[:, meta.front]
        for side in (-HALF_TRACK, HALF_TRACK):
            track = middle[:, :3, 3] + side * middle[:, :3, 0] - [0, 0, meta.details["camera_height"]]
            pixels, depth = project(track, clip.calibration.intrinsics[vehicle, view], poses[0, view])
            if len(ahead := (pixels[depth > 1] * scale).astype(np.int32)):
                cv2.polylines(grid[vehicle, view], [ahead], False, (60, 255, 90), 2, cv2.LINE_AA)
    return np.vstack([np.hstack(list(row)) for row in grid])


def _encoded(image: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()).decode()


def _histograms(motion: np.ndarray) -> str:
    figure = Figure(figsize=(9, 2.2), layout="constrained")
    labels = "mean speed (m/s)", "turn within the clip (degrees to the left)"
    reach = max(np.abs(motion[:, 1]).max(), 45)
    spans = (0, max(motion[:, 0].max(), 15)), (-reach, reach)
    for axes, values, label, span in zip(figure.subplots(1, 2), motion.T, labels, spans, strict=True):
        axes.hist(values, bins=31, range=span)
        axes.set(xlabel=label, ylabel="clips")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()
