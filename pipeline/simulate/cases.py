"""From a case's name to its clip. The name alone seeds every choice."""

from dataclasses import asdict, dataclass

import numpy as np

from codrive.pipeline.clips.format import VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.errors import UserError
from codrive.pipeline.params.data import ClipSize
from codrive.pipeline.params.simulation import Mode, Planning, Rig, Style
from codrive.pipeline.seeds import random_stream
from codrive.pipeline.simulate import rig as mounting
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.scenario import CAR_KINDS, COOL, NEUTRAL, WARM, WEATHERS, Car, Scenario, Simulator

PLACES: dict[Style, str] = {"downtown": "city street", "old_town": "old town street"}


@dataclass(frozen=True)
class Case:
    id: str
    source: str
    town: str
    style: Style
    mode: Mode | None  # None is one vehicle driving alone
    seed: int


def plan_case(case: Case, graph: LaneGraph, size: ClipSize, planning: Planning, rig: Rig) -> Scenario:
    random = random_stream("case", case.seed, case.id)
    planner = Planner(graph, size.frames, planning, rig)
    focal = planner.pair(case.mode, random) if case.mode else planner.single(random)
    if focal is None:
        raise UserError(
            f"town {case.town} holds no '{case.mode or 'single'}' drive of {size.frames} frames that passes the filters.\n"
            "Loosen simulate.planning.filters, or take the mode out of simulate.planning.modes."
        )
    poses = np.concatenate([focal, planner.traffic(focal, random)], axis=1)
    palettes = [WARM, COOL][: focal.shape[1]] + [NEUTRAL] * (poses.shape[1] - focal.shape[1])
    world_from_car = mounting.world_from_vehicle(poses)
    return Scenario(
        weather=str(random.choice(list(WEATHERS))),
        cars=tuple(Car(str(random.choice(CAR_KINDS)), str(random.choice(list(paints)))) for paints in palettes),
        world_from_car=world_from_car,
        world_from_camera=world_from_car[:, : focal.shape[1], None] @ mounting.vehicle_from_camera(rig),
        intrinsics=mounting.intrinsics(rig, size.height, size.width),
        height=size.height,
        width=size.width,
    )


def record_case(
    case: Case, simulator: Simulator, size: ClipSize, planning: Planning, rig: Rig, truth_every: int
) -> Clip:
    scenario = plan_case(case, simulator.load(case.town, case.style), size, planning, rig)
    frames = simulator.film(scenario)
    vehicles, views = frames.shape[:2]
    meta = Meta(
        source=case.source,
        scene=case.town,
        frames=size.frames,
        height=size.height,
        width=size.width,
        vehicles=vehicle_names(vehicles),
        views=VIEWS,
        description=describe(scenario, case.style),
        details={
            "interaction": case.mode,
            "weather": scenario.weather,
            "style": case.style,
            "cars": [asdict(car) for car in scenario.cars],
            "rig": rig.model_dump(),
        },
    )
    truth = simulator.truth(scenario, truth_every) if truth_every else None
    calibration = Calibration(scenario.world_from_camera, np.tile(scenario.intrinsics, (vehicles, views, 1, 1)))
    return Clip.from_frames(case.id, meta, frames, size.crf, calibration, truth)


def describe(scenario: Scenario, style: Style) -> str:
    """The scene without the manoeuvre: text that gave the path away would confound the camera ablations."""
    focal = scenario.cars[: scenario.world_from_camera.shape[1]]
    cars = " and ".join(f"{car.paint} {car.kind}" for car in focal)
    return f"{WEATHERS[scenario.weather].capitalize()}, {PLACES[style]}" + (f", {cars}" if len(focal) > 1 else "")
