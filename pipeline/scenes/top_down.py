"""A scene from above."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from codrive.pipeline.clips.actors import box_corners
from codrive.pipeline.scenes.scene import Scene

FLOOR_CORNERS = [0, 2, 6, 4]  # of `box_corners`, around the box
MARGIN = 12.0  # metres around what the scene file commands


def plot_top_down(scene: Scene, file: Path) -> None:
    """Each road user's path, from a filled box to an empty one. A clip's own actors are grey."""
    everyone = scene.everyone
    named = len(scene.names) + scene.scripted_actors
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    for box in np.flatnonzero(everyone.present.any(axis=0)):
        poses = everyone.poses[everyone.present[:, box], box]
        colour = f"C{box % 10}" if box < named else "0.75"
        first, last = box_corners(poses[[0, -1]], everyone.sizes[box])[:, FLOOR_CORNERS, :2]
        axes.plot(*poses[:, :2].T, color=colour, label=scene.name_of(box) if box < min(named, 10) else None)
        axes.fill(*first.T, color=colour)
        axes.fill(*last.T, edgecolor=colour, fill=False)
    places = everyone.poses[:, :named, :2].reshape(-1, 2)
    xlim, ylim = np.column_stack([places.min(axis=0) - MARGIN, places.max(axis=0) + MARGIN])
    axes.set(xlim=xlim, ylim=ylim, xlabel="x in metres", ylabel="y in metres", aspect="equal")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(file, dpi=110)
