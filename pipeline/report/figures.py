"""The report's pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float64, UInt8
from matplotlib.figure import Figure

VEHICLE_COLOURS = ("#d9480f", "#1c7ed6")
VIEW_WIDTH, GAP = 160, 8  # pixels on the page


def tiled(videos: Sequence[UInt8[np.ndarray, "vehicle view time height width 3"]]) -> list[np.ndarray]:
    """Frames with a row of views for each video, and a gap between vehicles."""
    _, _, times, height, width, _ = videos[0].shape
    size = VIEW_WIDTH, 2 * round(VIEW_WIDTH * height / width / 2)
    scaling = cv2.INTER_CUBIC if width < VIEW_WIDTH else cv2.INTER_AREA

    def rig(views: np.ndarray) -> np.ndarray:
        row = np.hstack([cv2.resize(view, size, interpolation=scaling) for view in views])
        return np.pad(row, ((0, GAP // 2), (0, GAP), (0, 0)), constant_values=255)

    return [
        np.vstack([np.hstack([rig(views) for views in video[:, :, time]]) for video in videos])[: -GAP // 2, :-GAP]
        for time in range(times)
    ]


def plot_trajectories(
    world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"], names: Sequence[str], path: Path
) -> None:
    positions = world_from_camera[..., :2, 3].mean(axis=2)
    positions = positions - positions[0, 0]
    figure = Figure(figsize=(2.4, 2.4), layout="constrained")
    axes = figure.subplots()
    for vehicle, name in enumerate(names):
        track, colour = positions[:, vehicle], VEHICLE_COLOURS[vehicle % len(VEHICLE_COLOURS)]
        axes.plot(*track.T, color=colour, marker="o", markevery=[0], markersize=4)
        axes.annotate("", track[-1], track[-2], arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkB": 0})
        axes.annotate(name.upper(), track[0], xytext=(4, 4), textcoords="offset points", color=colour)
    axes.margins(0.2)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xlabel("metres", fontsize=8)
    axes.tick_params(labelsize=7)
    figure.savefig(path, dpi=120)


def plot_losses(curves: Mapping[str, Float64[np.ndarray, "point step_loss"]], path: Path) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    axes = figure.subplots()
    before = 0.0
    for name, curve in curves.items():
        axes.plot(before + curve[:, 0], curve[:, 1], label=name, linewidth=1, marker=".", markersize=2)
        before += curve[-1, 0]
    axes.set(xlabel="step", ylabel="flow-matching loss", yscale="log")
    if curves:
        axes.legend(ncols=5, frameon=False)
    figure.savefig(path, dpi=120)
