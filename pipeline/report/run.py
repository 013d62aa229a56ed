"""The run's report, reports/index.html, which opens from disk."""

import json
import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from codrive.pipeline.clips.suites import BENCHMARK, Suite
from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import say
from codrive.pipeline.report.figures import plot_losses, plot_over_time
from codrive.pipeline.report.pages import write_page
from codrive.pipeline.report.showcase import Showcase
from codrive.pipeline.report.verdicts import METHODS, METRICS, headline, verdicts

SHOWN_CAPTIONS = 10
ASSETS = layout.REPORTS / "assets"
# Users who have video of their own look for it first.
TITLES = {"held_out": "Your held-out video", "benchmark": "The benchmark", "long": "The longer cases"}


def write_run_report(summaries: Mapping[Suite, dict[str, Any]]) -> None:
    ASSETS.mkdir(parents=True, exist_ok=True)
    metrics = json.loads(layout.METRICS.read_text())
    sections = [
        _section(suite, summaries[suite], metrics if suite == BENCHMARK else metrics[suite.name])
        for suite in sorted(summaries, key=lambda suite: list(TITLES).index(suite.name))
    ]
    shutil.copyfile(ASSETS / f"{sections[0]['cases'][0]['name']}.jpg", layout.PREVIEW)
    logs = [folder for folder in sorted(layout.LOGS.iterdir()) if folder.is_dir()]
    files = {folder.name: folder / "plots/metrics/loss.tsv" for folder in logs}
    losses = {name: np.loadtxt(path, skiprows=1, ndmin=2) for name, path in files.items() if path.exists()}
    plot_losses(losses, ASSETS / "losses.png")
    write_page(
        "page.html.jinja",
        layout.REPORTS / "index.html",
        sections=sections,
        headline=headline(sections[0]["verdicts"]),
        benchmark=summaries[BENCHMARK],
        ratios=metrics["codrive"],
        metric_texts=METRICS,
        method_texts=METHODS,
        model=json.loads((layout.MODEL / "transformer/config.json").read_text()),
        pipeline=json.loads((layout.MODEL / "model_index.json").read_text()),
        stages={folder.name: json.loads((folder / "metrics.json").read_text()) for folder in logs},
        captions=pq.read_table(layout.CAPTIONS).slice(0, SHOWN_CAPTIONS).to_pylist(),
    )
    say(f"Open {(layout.REPORTS / 'index.html').absolute()}")


def _section(suite: Suite, summary: dict[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    cells = summary["tables"]["all"]
    methods = [method for method in cells if method != "exact"]  # its video is the recording's
    curves = {method: summary["over_time"][method] for method in methods}
    plot_over_time(curves, summary["protocol"]["rate"], ASSETS / f"{suite.name}-over-time.png")
    return {
        "name": suite.name,
        "title": TITLES[suite.name],
        "summary": summary,
        "scenes": [row["scene"] for row in suite.rows()],
        "verdicts": verdicts(cells),
        "blurred_psnr": metrics["blurred"]["psnr"],
        "cases": Showcase(suite, methods, ASSETS).cases(),
    }
