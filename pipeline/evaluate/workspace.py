"""The scores of a workspace's own run, and its reports/metrics.json."""

import json
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq

from codrive.pipeline.clips.suites import BENCHMARK, Suite, filled_suites
from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import say, say_table
from codrive.pipeline.evaluate.benchmark import evaluate
from codrive.pipeline.evaluate.methods import Method, methods_in
from codrive.pipeline.evaluate.scores import Metrics, metrics_of, say_scores, write_metrics
from codrive.pipeline.params.root import Params


def generated_methods(suite: Suite) -> list[Method]:
    return methods_in(suite.generated, layout.BASELINES) if suite == BENCHMARK else methods_in(suite.generated)


def score_workspace(params: Params, store: Path, code: str) -> None:
    """The benchmark's methods are at the top of metrics.json, and the other suites' under their names."""
    metrics: Metrics = {}
    for suite in filled_suites():
        rows = suite.rows()
        say(f"{suite.name}: {len(rows)} cases of {rows[0]['frames']} frames")
        cells = evaluate(suite.clips, rows, generated_methods(suite), params, suite.scores, store / suite.name, code)
        say_scores(cells)
        own = metrics_of(cells) | {"blurred": {"psnr": _blurred_psnr(suite)}}
        metrics |= own if suite == BENCHMARK else {suite.name: own}
    ratios = _loss_ratios()
    say_table({"codrive": ratios})
    metrics["codrive"] |= ratios
    layout.REPORTS.mkdir(exist_ok=True)
    write_metrics(metrics, layout.METRICS)


def _blurred_psnr(suite: Suite) -> float:
    cases = pq.read_table(suite.scores / "cases.parquet")["blurred_psnr"].to_pylist()
    return round(fmean(value for case in cases for value in case), 4)


def _loss_ratios() -> dict[str, float | None]:
    losses = json.loads((layout.GENERATED / "losses.json").read_text()).values()
    true = sum(case["true"] for case in losses)
    return {
        metric: round(sum(case[cameras] for case in losses) / true, 4) if true else None
        for metric, cameras in (("pose_loss_ratio", "other_poses"), ("motion_loss_ratio", "other_motion"))
    }
