"""The report's plots."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64
from matplotlib.figure import Figure

from codrive.pipeline.report.verdicts import METRICS

LINES: dict[str, dict[str, Any]] = {
    "codrive": {"color": "#d9480f", "linewidth": 2.5, "zorder": 3},
    "before": {"color": "#f59f00"},
    "reprojection": {"color": "#1c7ed6", "linewidth": 1},
    "frozen": {"color": "#868e96", "linestyle": "--"},
    "recorded": {"color": "#212529"},
}
COLUMNS = 5


def plot_over_time(curves: Mapping[str, Mapping[str, list[float | None]]], rate: float, path: Path) -> None:
    """`curves` holds each method's scores at each frame. A gap is a frame at which the score is undefined."""
    metrics = [metric for metric in METRICS if any(metric in own for own in curves.values())]
    rows = math.ceil((len(metrics) + 1) / COLUMNS)  # the last place is the legend's
    figure = Figure(figsize=(2.4 * COLUMNS, 2 * rows), layout="constrained")
    lines = {}
    for place, metric in enumerate(metrics, start=1):
        text = METRICS[metric]
        unit = f" ({text.unit})" if text.unit else ""
        axes = figure.add_subplot(rows, COLUMNS, place, xlabel="seconds")
        axes.set_title(f"{text.title}{unit} {'↑' if text.higher_is_better else '↓'}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        for index, (method, own) in enumerate(curves.items()):
            if metric in own:
                values = np.array(own[metric], float)
                style = LINES.get(method, {"color": f"C{index + 2}"})
                (lines[method],) = axes.plot(np.arange(len(values)) / rate, values, **style)
    legend = figure.add_subplot(rows, COLUMNS, len(metrics) + 1)
    legend.axis("off")
    legend.legend(lines.values(), lines.keys(), loc="center left", frameon=False)
    figure.savefig(path, dpi=120)


def plot_losses(curves: Mapping[str, Float64[np.ndarray, "point step_loss"]], path: Path) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    axes = figure.subplots()
    before = 0.0
    for name, curve in curves.items():
        axes.plot(before + curve[:, 0], curve[:, 1], label=name, linewidth=1, marker=".", markersize=2)
        before += curve[-1, 0]
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    if curves:
        axes.legend(ncols=len(curves), frameon=False)
    figure.savefig(path, dpi=120)
