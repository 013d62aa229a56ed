"""From a case's name to its clip. The name alone seeds every choice."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from codrive.pipeline.clips.format import VIEWS, Calibration, Clip, Meta, vehicle_names
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.data import ClipSize
from codrive.pipeline.params.simulation import Mode, Planning, Rig, Style
from codrive.pipeline.simulate import rig as mounting
from codrive.pipeline.simulate.metadata import describe, details, visible_frames
from codrive.pipeline.simulate.planner import Planner
from codrive.pipeline.simulate.routes import boxes_overlap
from codrive.pipeline.simulate.scenario import (
    CAR_KINDS,
    COOL,
    NEUTRAL,
    PEDESTRIAN,
    WARM,
    WEATHERS,
    Car,
    FilmedScenario,
    Scenario,
    SeedRejected,
    Simulator,
)

SEEDS = 40  # tried for one case


@dataclass(frozen=True)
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


def plan_scenario(
    planner: Planner,
    mode: Mode | None,
    vehicles: int,
    size: ClipSize,
    focal_kinds: tuple[str, ...],
    random: np.random.Generator,
) -> Scenario:
    focal = planner.group(mode, vehicles, random)
    if focal is None:
        raise SeedRejected("no route")
    poses = np.concatenate([focal, planner.traffic(focal, random)], axis=1)
    choices = [
        (focal_kinds, (WARM, COOL)[index % 2]) if index < vehicles else (CAR_KINDS, NEUTRAL)
        for index in range(poses.shape[1])
    ]
    world_from_car = mounting.world_from_vehicle(poses)
    return Scenario(
        weather=str(random.choice(list(WEATHERS))),
        cars=tuple(Car(str(random.choice(kinds)), str(random.choice(list(paints)))) for kinds, paints in choices),
        world_from_car=world_from_car,
        world_from_camera=world_from_car[:, :vehicles, None] @ mounting.vehicle_from_camera(planner.rig),
        intrinsics=mounting.intrinsics(planner.rig, size.height, size.width),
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
    planners: dict[str, Planner] = field(default_factory=dict)

    def planner(self, case: Case) -> Planner:
        graph = self.simulator.load(case.town, case.style)
        if case.town not in self.planners:
            self.planners = {case.town: Planner(graph, self.size.frames, self.planning, self.rig)}
        return self.planners[case.town]

    def record(self, case: Case) -> tuple[Clip, Counter[str]]:
        """The clip, and why any earlier seeds were rejected."""
        planner = self.planner(case)
        if case.vehicles > 1 and not planner.held_modes:
            raise UserError(f"{case.town} holds none of the modes. Loosen simulate.planning.filters, or leave it out.")
        mode = planner.held_modes[case.number % len(planner.held_modes)] if case.vehicles > 1 else None
        rejections: Counter[str] = Counter()
        for attempt in range(SEEDS):
            random = random_stream("case", case.seed, case.id, attempt)
            try:
                scenario = plan_scenario(planner, mode, case.vehicles, self.size, self.simulator.focal_kinds, random)
                filmed = self.simulator.film(scenario, case.truth_every)
                self._check(filmed)
            except SeedRejected as rejection:
                rejections[str(rejection)] += 1
            else:
                return self._clip(case, mode, scenario, filmed, attempt), rejections
        reasons = ", ".join(f"{reason} {count}" for reason, count in rejections.most_common())
        raise UserError(
            f"{case.id} in {case.town} was rejected with all {SEEDS} seeds ({reasons}). Loosen simulate.planning."
        )

    def _check(self, filmed: FilmedScenario) -> None:
        vehicles = len(filmed.frames)
        poses = filmed.poses
        # CARLA's collision sensors miss vehicles that are moved by hand.
        traffic = [index for index, actor in enumerate(filmed.actors) if index >= vehicles and actor.kind != PEDESTRIAN]
        if boxes_overlap(poses[:, :vehicles, None], poses[:, None, traffic]).any():
            raise SeedRejected("overlap")
        visible = visible_frames(filmed, self.rig, self.planning.filters)[:, vehicles:].any(axis=0)
        if visible.sum() < self.planning.background.min_visible:
            raise SeedRejected("too few distractors")

    def _clip(self, case: Case, mode: Mode | None, scenario: Scenario, filmed: FilmedScenario, attempt: int) -> Clip:
        town = Path(case.town).stem
        meta = Meta(
            source=case.source,
            scene=town,
            frames=self.size.frames,
            height=self.size.height,
            width=self.size.width,
            vehicles=vehicle_names(case.vehicles),
            views=VIEWS,
            description=describe(scenario, case.style),
            details=details(town, case.style, mode, scenario, filmed, self.rig, self.planning.filters, attempt),
        )
        calibration = Calibration(
            filmed.world_from_camera, np.tile(scenario.intrinsics, (case.vehicles, len(VIEWS), 1, 1))
        )
        return Clip.from_frames(case.id, meta, filmed.frames, self.size.crf, calibration, filmed.truth)
