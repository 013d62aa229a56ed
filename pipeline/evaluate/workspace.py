"""The scores of a workspace's own run, and its reports/metrics.json."""

import json
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq

from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import say_table
from codrive.pipeline.evaluate.benchmark import evaluate, values_of
from codrive.pipeline.evaluate.methods import generated_methods
from codrive.pipeline.params.root import Params


def score_workspace(params: Params, store: Path, code: str) -> None:
    cells = evaluate(layout.BENCHMARK, generated_methods(), params, layout.SCORES, store, code)
    metrics = values_of(cells)
    blurred = pq.read_table(layout.SCORES / "cases.parquet")["blurred_psnr"].to_pylist()
    metrics["blurred"] = {"psnr": round(fmean(value for case in blurred for value in case), 4)}
    losses = json.loads((layout.GENERATED / "losses.json").read_text()).values()
    for metric, cameras in (("pose_loss_ratio", "other_poses"), ("motion_loss_ratio", "other_motion")):
        ratio = sum(case[cameras] for case in losses) / sum(case["true"] for case in losses) if losses else None
        metrics["codrive"][metric] = ratio and round(ratio, 4)
    layout.REPORTS.mkdir(exist_ok=True)
    layout.METRICS.write_text(json.dumps(metrics, indent=2) + "\n")
    say_table(metrics)
