"""The report's pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float64, UInt8
from matplotlib.figure import Figure

VEHICLE_COLOURS = ("#d9480f", "#1c7ed6")
EXPECTED = (255, 255, 255)
DETECTED = (60, 255, 90)
# Pixels on the page.
VIEW_WIDTH = 160
GAP = 8


def tiled(
    videos: Sequence[UInt8[np.ndarray, "vehicle view time height width 3"]],
    boxes: Sequence[Sequence[Mapping[str, Any]]],
) -> list[np.ndarray]:
    """Frames with a row of views for each video, a gap between vehicles, and each video's boxes drawn on it."""
    vehicles, views, times, height, width, _ = videos[0].shape
    size = VIEW_WIDTH, 2 * round(VIEW_WIDTH * height / width / 2)
    rig_width = views * size[0] + GAP
    row_height = size[1] + GAP // 2
    frames = np.full((times, len(videos) * row_height - GAP // 2, vehicles * rig_width - GAP, 3), 255, np.uint8)
    for row, (video, drawn) in enumerate(zip(videos, boxes, strict=True)):
        marks = {(mark["vehicle"], mark["view"], mark["time"]): mark for mark in drawn}
        for vehicle, view, time in np.ndindex(vehicles, views, times):
            tile = cv2.resize(
                video[vehicle, view, time], size, interpolation=cv2.INTER_CUBIC if width < size[0] else cv2.INTER_AREA
            )
            if mark := marks.get((vehicle, view, time)):
                for box, colour in [
                    *((box, EXPECTED) for box in mark["vehicles"]),
                    *((box, DETECTED) for box in mark["detected"]),
                ]:
                    left, top, right, bottom = (round(edge * size[0] / width) for edge in box)
                    cv2.rectangle(tile, (left, top), (right, bottom), colour)
            x = vehicle * rig_width + view * size[0]
            y = row * row_height
            frames[time, y : y + size[1], x : x + size[0]] = tile
    return list(frames)


def plot_trajectories(
    world_from_camera: Float64[np.ndarray, "time vehicle view 4 4"],
    names: Sequence[str],
    paths: Sequence[Mapping[str, Any]],
    file: Path,
) -> None:
    """`paths` holds each vehicle's commanded and recovered path in its own frame, or is empty."""
    places = world_from_camera[:, :, world_from_camera.shape[2] // 2, :2, 3] @ np.array([1, 1j])
    figure = Figure(figsize=(2.4, 2.4), layout="constrained")
    axes = figure.subplots()
    for vehicle, name in enumerate(names):
        track = places[:, vehicle] - places[0, 0]
        colour = VEHICLE_COLOURS[vehicle % len(VEHICLE_COLOURS)]
        axes.plot(track.real, track.imag, color=colour, marker="o", markevery=[0], markersize=4, alpha=0.5, linewidth=3)
        if paths:
            commanded, recovered = (
                np.array(paths[vehicle][key]) @ np.array([1, 1j]) for key in ("commanded", "recovered")
            )
            recovered = track[0] + recovered * np.exp(1j * np.angle(np.vdot(commanded, track - track[0])))
            axes.plot(recovered.real, recovered.imag, color=colour, linestyle=":")
        axes.annotate(
            name.upper(), (track[0].real, track[0].imag), xytext=(4, 4), textcoords="offset points", color=colour
        )
    axes.margins(0.2)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xlabel("metres", fontsize=8)
    axes.tick_params(labelsize=7)
    figure.savefig(file, dpi=120)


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
