"""`codrive plan`: scenarios on a map, as arrays and as a picture, before any GPU time is spent."""

import math
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.core.progress import Progress, say
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.root import Params
from codrive.pipeline.params.simulation import Mode
from codrive.pipeline.simulate.cases import SEEDS
from codrive.pipeline.simulate.lanes import LaneGraph, wrap
from codrive.pipeline.simulate.opendrive import read_opendrive
from codrive.pipeline.simulate.planner import Planner

CLOSE_UPS = 12
COLOURS = ("#d9480f", "#1c7ed6", "#f59f00", "#0ca678")


def preview(params: Params, town: Path, count: int, seed: int, out: Path) -> None:
    require_empty(out)
    planner = Planner(read_opendrive(town), params.clips.frames, params.simulate.planning, params.simulate.rig)
    if not planner.held_modes:
        raise UserError(f"{town} holds none of the modes. Loosen simulate.planning.filters.")
    if missing := [mode for mode in planner.planning.modes if mode not in planner.held_modes]:
        say(f"{town.name} cannot hold {', '.join(missing)} under these filters")
    modes = [planner.held_modes[number % len(planner.held_modes)] for number in range(count)]
    plans = []
    with Progress("Planning", count) as progress:
        for number, mode in enumerate(modes):
            tries = (
                planner.group(mode, params.simulate.pairs.vehicles, random_stream(seed, number, n))
                for n in range(SEEDS)
            )
            if (poses := next((poses for poses in tries if poses is not None), None)) is None:
                raise UserError(f"no {mode} group of {params.simulate.pairs.vehicles} vehicles was found in {town}.")
            plans.append(np.concatenate([poses[..., :2], wrap(poses[..., 3:])], axis=-1))
            progress.advance()
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / "plans.npz", poses=np.array(plans), mode=np.array(modes))
    _draw(planner.graph, np.array(plans), modes).savefig(out / "plans.png", dpi=110)


def _draw(graph: LaneGraph, plans: np.ndarray, modes: list[Mode]) -> Figure:
    figure = Figure(figsize=(16, 8), layout="constrained")
    halves = figure.add_gridspec(1, 2)
    whole = figure.add_subfigure(halves[0])
    parts = figure.add_subfigure(halves[1])
    shown = min(len(plans), CLOSE_UPS)
    panels = [(whole.subplots(), plans, f"{len(plans)} plans")]
    panels += [(parts.add_subplot(math.ceil(shown / 4), 4, n + 1), plans[n : n + 1], modes[n]) for n in range(shown)]
    for axes, drawn, title in panels:
        axes.add_collection(
            LineCollection([lane.points[:, :2] for lane in graph.lanes], colors="#ced4da", linewidths=0.8)
        )
        for vehicle in range(drawn.shape[2]):
            colour = COLOURS[vehicle % len(COLOURS)]
            axes.add_collection(LineCollection(list(drawn[:, :, vehicle, :2]), colors=colour, linewidths=1.4))
            axes.scatter(drawn[:, 0, vehicle, 0], drawn[:, 0, vehicle, 1], color=colour, s=10, zorder=3)
        axes.set(title=title, aspect="equal")
        if drawn is not plans:
            low = drawn[..., :2].min(axis=(0, 1, 2))
            high = drawn[..., :2].max(axis=(0, 1, 2))
            x, y = (low + high) / 2
            reach = (high - low).max() / 2 + 8
            axes.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), xticks=[], yticks=[])
    return figure
