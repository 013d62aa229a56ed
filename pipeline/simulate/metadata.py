"""What appendix A.1 records beside the videos."""

from dataclasses import asdict
from typing import Any

import numpy as np
from jaxtyping import Bool

from codrive.pipeline.clips.projection import seen_from
from codrive.pipeline.params.simulation import Filters, Mode, Rig, Style
from codrive.pipeline.simulate.interactions import in_sight
from codrive.pipeline.simulate.scenario import WEATHERS, FilmedScenario, Scenario

PLACES: dict[Style, str] = {"downtown": "city street", "old_town": "old town street"}
INTERACTIONS: dict[Mode, str] = {
    "crossing": "cross paths at an intersection",
    "following": "drive one behind the other",
    "oncoming": "approach each other head-on",
    "turning": "stay close while one of them turns",
    "merging": "converge",
    "parallel": "drive side by side",
}


def describe(scenario: Scenario, style: Style) -> str:
    """The scene without the manoeuvre: text that gave the path away would confound the camera ablations."""
    focal = scenario.users[: scenario.world_from_camera.shape[1]]
    cars = " and ".join(f"{car.paint} {car.kind}" for car in focal)
    return f"{WEATHERS[scenario.weather].capitalize()}, {PLACES[style]}" + (f", {cars}" if len(focal) > 1 else "")


def visible_frames(filmed: FilmedScenario, rig: Rig, filters: Filters) -> Bool[np.ndarray, "time actor"]:
    """Whether some other focal vehicle has the actor in a viewing sector. Occlusion is not modelled."""
    vehicles = len(filmed.frames)
    poses = filmed.poses
    seen = in_sight(*seen_from(poses[:, :vehicles, None], poses[:, None]), rig, filters)
    return np.asarray((seen & ~np.eye(vehicles, poses.shape[1], dtype=bool)).any(axis=1))


def details(
    town: str,
    style: Style,
    mode: Mode | None,
    scenario: Scenario,
    filmed: FilmedScenario,
    rig: Rig,
    filters: Filters,
    rejected: int,
) -> dict[str, Any]:
    vehicles = len(filmed.frames)
    poses = filmed.poses
    visible = visible_frames(filmed, rig, filters)
    actors = [
        asdict(actor)
        | {"poses": poses[:, index].round(3).tolist(), "visible_frames": np.flatnonzero(visible[:, index]).tolist()}
        for index, actor in enumerate(filmed.users)
    ]
    values: dict[str, Any] = {
        "map": town,
        "style": style,
        "weather": scenario.weather,
        "interaction": mode,
        "rig": rig.model_dump(),
        "actors": actors,
        "quality": {"rejected_seeds": rejected, "visible_distractors": int(visible[:, vehicles:].any(axis=0).sum())},
        "structured_description": f"{describe(scenario, style)}."
        + (f" Vehicles A and B {INTERACTIONS[mode]}." if mode else ""),
    }
    if vehicles > 1:
        ahead, left = seen_from(poses[:, 0], poses[:, 1])
        values["b_from_a_ahead_left"] = np.stack([ahead, left], axis=-1).round(3).tolist()
        values["quality"]["min_distance"] = round(float(np.hypot(ahead, left).min()), 2)
    return values
