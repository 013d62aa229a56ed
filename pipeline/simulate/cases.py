"""From a case's name to its clip. The name alone seeds every choice."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pydantic

from codrive.models.paints import COOL, NEUTRAL, WARM
from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.format import Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.base import neutral
from codrive.pipeline.params.data import ClipSize
from codrive.pipeline.params.simulation import Mode, Planning, Rig, Style
from codrive.pipeline.simulate import rig as mounting
from codrive.pipeline.simulate.metadata import describe, details, visible_frames
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.road_users import StreetScene
from codrive.pipeline.simulate.routes import boxes_overlap
from codrive.pipeline.simulate.scenario import (
    CAR_KINDS,
    WEATHERS,
    FilmedScenario,
    RoadUser,
    Scenario,
    SeedRejected,
    Simulator,
)
from codrive.pipeline.simulate.variety import ToneResponse, varied_rig

SEEDS = 40  # tried for one case


@pydantic.dataclasses.dataclass(frozen=True)
class Case:
    id: str
    source: str
    town: str  # a generated town's name, an OpenDRIVE file, or a CARLA map
    style: Style
    vehicles: int
    number: int  # cases take their town's modes in turn
    seed: int
    truth_every: int = 0
    town_hash: str = ""  # of an OpenDRIVE file
    varied: bool = neutral(False)  # in its scenery, light and cameras
    frames: int | None = neutral(None)  # if not as many as other clips have


def plan_scenario(
    planner: Planner,
    mode: Mode | None,
    vehicles: int,
    size: ClipSize,
    focal_kinds: tuple[str, ...],
    random: np.random.Generator,
    rig: Rig | None = None,
) -> Scenario:
    """`rig` films the scenario, if it is not the one that the planner's filters go by."""
    focal = planner.group(mode, vehicles, random)
    if focal is None:
        raise SeedRejected("no route")
    poses = np.concatenate([focal, planner.traffic(focal, random)], axis=1)
    choices = [
        (focal_kinds, (WARM, COOL)[index % 2]) if index < vehicles else (CAR_KINDS, NEUTRAL)
        for index in range(poses.shape[1])
    ]
    weather = str(random.choice(list(WEATHERS)))
    users = [RoadUser(str(random.choice(kinds)), str(random.choice(list(paints)))) for kinds, paints in choices]
    street = StreetScene(planner.graph, users, poses, vehicles, random)
    if planner.planning.road_users:
        street.add(planner.planning.road_users)
    if planner.graph.parking:
        street.park_cars()
    rig = rig or planner.rig
    world_from_user = mounting.world_from_vehicle(street.poses)
    return Scenario(
        weather=weather,
        users=tuple(street.users),
        world_from_user=world_from_user,
        world_from_camera=world_from_user[:, :vehicles, None] @ mounting.vehicle_from_camera(rig),
        intrinsics=mounting.intrinsics(rig, size.height, size.width),
        height=size.height,
        width=size.width,
        background=planner.planning.background,
        seed=int(random.integers(2**31)),
    )


@dataclass
class Recorder:
    simulator: Simulator
    size: ClipSize
    planning: Planning
    rig: Rig
    planners: dict[tuple[str, bool, int], Planner] = field(default_factory=dict)

    def planner(self, case: Case) -> Planner:
        planning = self.planning
        if not self.simulator.replays_everyone:
            planning = planning.model_copy(update={"road_users": None})
        graph = self.simulator.load(case.town, case.style, case.varied)
        frames = case.frames or self.size.frames
        town = case.town, case.varied, frames
        if town not in self.planners:
            self.planners = {town: Planner(graph, frames, planning, self.rig)}
        return self.planners[town]

    def record(self, case: Case) -> tuple[Clip, Counter[str]]:
        """The clip, and why any earlier seeds were rejected."""
        planner = self.planner(case)
        if case.vehicles > 1 and not planner.held_modes:
            raise UserError(f"{case.town} holds none of the modes. Loosen simulate.planning.filters, or leave it out.")
        mode = planner.held_modes[case.number % len(planner.held_modes)] if case.vehicles > 1 else None
        varied = case.varied and self.simulator.replays_everyone
        rejections: Counter[str] = Counter()
        for attempt in range(SEEDS):
            random = random_stream("case", case.seed, case.id, attempt)
            rig = varied_rig(self.rig, random) if varied else self.rig
            try:
                scenario = plan_scenario(
                    planner, mode, case.vehicles, self.size, self.simulator.focal_kinds, random, rig
                )
                if varied and random.random() < 0.6:  # or too few cases would have shadows
                    scenario = replace(scenario, weather="ClearNoon")
                filmed = self.simulator.film(scenario, case.truth_every)
                self._check(filmed, rig)
            except SeedRejected as rejection:
                rejections[str(rejection)] += 1
            else:
                if varied:
                    filmed = replace(filmed, frames=ToneResponse.drawn(filmed.frames, random)(filmed.frames))
                return self._clip(case, mode, scenario, filmed, rig, attempt), rejections
        reasons = ", ".join(f"{reason} {count}" for reason, count in rejections.most_common())
        raise UserError(
            f"{case.id} in {case.town} was rejected with all {SEEDS} seeds ({reasons}). Loosen simulate.planning."
        )

    def _check(self, filmed: FilmedScenario, rig: Rig) -> None:
        vehicles = len(filmed.frames)
        poses = filmed.poses
        # CARLA's collision sensors miss vehicles that are moved by hand.
        traffic = [index for index, user in enumerate(filmed.users) if index >= vehicles and user.kind in CAR_KINDS]
        if boxes_overlap(poses[:, :vehicles, None], poses[:, None, traffic]).any():
            raise SeedRejected("overlap")
        visible = visible_frames(filmed, rig, self.planning.filters)[:, vehicles:].any(axis=0)
        if visible.sum() < self.planning.background.min_visible:
            raise SeedRejected("too few distractors")

    def _clip(
        self, case: Case, mode: Mode | None, scenario: Scenario, filmed: FilmedScenario, rig: Rig, attempt: int
    ) -> Clip:
        town = Path(case.town).stem
        recorded = details(town, case.style, mode, scenario, filmed, rig, self.planning.filters, attempt)
        if case.varied:
            recorded["varied"] = True
        meta = Meta(
            source=case.source,
            scene=town,
            frames=len(filmed.world_from_camera),
            height=self.size.height,
            width=self.size.width,
            vehicles=vehicle_names(case.vehicles),
            views=tuple(mounting.cameras(rig)),
            description=describe(scenario, case.style),
            details=recorded,
        )
        calibration = Calibration(filmed.world_from_camera, np.tile(scenario.intrinsics, (case.vehicles, 1, 1, 1)))
        everyone = _boxes(filmed)
        focal = everyone.only(slice(case.vehicles))
        mounts = np.linalg.inv(filmed.world_from_user[0, : case.vehicles, None]) @ filmed.world_from_camera[0]
        vehicles = CameraVehicles(mounts, focal.kinds, focal.colours, focal.sizes)
        actors = everyone.only(slice(case.vehicles, None))
        return Clip.from_frames(
            case.id, meta, filmed.frames, self.size.crf, calibration, filmed.truth, actors, vehicles
        )


def _boxes(filmed: FilmedScenario) -> Actors:
    poses = filmed.poses
    poses[..., 3] = np.unwrap(poses[..., 3], axis=0)
    return Actors(
        kinds=np.array([user.label for user in filmed.users]),
        colours=np.array([user.colour or (np.nan, np.nan, np.nan) for user in filmed.users]) / 255,
        sizes=filmed.sizes,
        poses=poses,
        present=np.ones(poses.shape[:2], bool),
    )
