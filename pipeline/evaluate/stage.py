"""Scores each method on each case, and writes the means."""

import json
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline import layout
from codrive.pipeline.clips.shards import MANIFEST, read_clips
from codrive.pipeline.evaluate.psnr import best_blur_psnr, frozen, psnr
from codrive.pipeline.progress import Progress, say
from codrive.pipeline.stages import Context


def run(context: Context) -> None:
    losses = json.loads((layout.GENERATED / "losses.json").read_text())
    methods: dict[str, Path] = {
        path.parent.name: path.parent for path in sorted(layout.GENERATED.glob(f"*/{MANIFEST}"))
    }
    rows = []
    with Progress("Scoring cases", len(losses)) as progress:
        for recording, *clips in zip(read_clips(layout.BENCHMARK), *map(read_clips, methods.values()), strict=True):
            assert all(clip.id == recording.id for clip in clips)
            recorded = recording.frames()
            scores = {method: psnr(clip.frames(), recorded) for method, clip in zip(methods, clips, strict=True)}
            scores |= {"frozen": psnr(frozen(recorded), recorded), "blurred": best_blur_psnr(recorded)}
            rows += [{"case": recording.id, "method": method, "psnr": score} for method, score in scores.items()]
            progress.advance()
    pq.write_table(pa.Table.from_pylist(rows), layout.CASE_SCORES)

    metrics = {method: {"psnr": fmean(row["psnr"] for row in rows if row["method"] == method)} for method in scores}
    true = fmean(case["true"] for case in losses.values())
    for metric, cameras in (("pose_loss_ratio", "other_poses"), ("motion_loss_ratio", "other_motion")):
        metrics["codrive"][metric] = fmean(case[cameras] for case in losses.values()) / true
    rounded = {method: {name: round(value, 3) for name, value in values.items()} for method, values in metrics.items()}
    layout.REPORTS.mkdir(exist_ok=True)
    layout.METRICS.write_text(json.dumps(rounded, indent=2) + "\n")
    for method, values in rounded.items():
        say(f"{method}: " + ", ".join(f"{name} {value}" for name, value in values.items()))
