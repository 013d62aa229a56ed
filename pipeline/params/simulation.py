"""Parameters of scenario planning and rendering (appendix A.1)."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from codrive.pipeline.params.base import (
    NAME_OR_PATH,
    Count,
    Group,
    LocalPath,
    Natural,
    NonNegative,
    Positive,
    Share,
    neutral,
)

Mode = Literal["crossing", "following", "oncoming", "turning", "merging", "parallel"]
Style = Literal["downtown", "old_town"]


FieldOfView = Annotated[float, Field(gt=10, lt=160)]  # degrees, across the image
CameraName = Annotated[str, StringConstraints(pattern="^[a-z][a-z0-9_]{0,31}$")]  # part of file names
MOST_CAMERAS = 8
THREE_CAMERAS = {
    "field_of_view": 70,
    "side_yaw": 55,
    "pitch": -4,
    "height": 1.65,
    "side_offset": 0.35,
    "ahead": 0,
    "center_ahead": 0.3,
}


class Camera(Group):
    field_of_view: FieldOfView
    yaw: Annotated[float, Field(ge=-360, le=360)] = 0  # degrees to the left
    pitch: Annotated[float, Field(gt=-90, lt=90)] = 0  # degrees upward
    position: tuple[float, float, Positive]  # forward, left and up from the vehicle's centre on the road


class Rig(Group):
    """A.1's three cameras, or else `cameras`."""

    field_of_view: FieldOfView
    side_yaw: float
    pitch: float
    height: Positive
    side_offset: NonNegative
    ahead: float
    center_ahead: float
    cameras: Annotated[dict[CameraName, Camera], Field(min_length=1, max_length=MOST_CAMERAS)] | None = neutral(None)

    @model_validator(mode="before")
    @classmethod
    def _named_cameras_need_nothing_else(cls, values: Any) -> Any:
        return THREE_CAMERAS | values if isinstance(values, dict) and values.get("cameras") else values


class Proximity(Group):
    metres: Positive
    frames: Natural


class Filters(Group):
    """Frame counts are out of 81, and are scaled to the clip's length."""

    min_distance: NonNegative
    max_distance: Positive
    frames_within: tuple[Proximity, ...]
    visible_distance: Positive
    frames_seen_by_one: Natural
    frames_seen_by_each: Natural
    leader_must_see: bool


class Background(Group):
    vehicles: Annotated[int, Field(ge=0, le=200)]
    pedestrians: Annotated[int, Field(ge=0, le=200)]
    near_share: Share
    corridor: NonNegative
    min_visible: Natural


class RoadUserMix(Group):
    """What the built-in simulator adds to the paper's traffic."""

    coloured: Share
    trucks: Share
    cut_ins: Share
    cyclists: Annotated[int, Field(ge=0, le=50)]
    pedestrians: Annotated[int, Field(ge=0, le=50)]
    crossing: Share


class Planning(Group):
    modes: Annotated[tuple[Mode, ...], Field(min_length=1)]
    min_speed: NonNegative
    max_speed: Positive
    speed_jitter: Share
    speed_changes: Share = neutral(0)
    max_cornering: Positive | None = neutral(None)
    lateral_jitter: NonNegative
    lane_changes: bool
    background: Background
    road_users: RoadUserMix | None = neutral(None)
    filters: Filters

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        if self.min_speed > self.max_speed:
            raise ValueError("min_speed is above max_speed")
        if self.filters.min_distance >= self.filters.max_distance:
            raise ValueError("filters.min_distance must be below filters.max_distance")
        return self


def is_map_file(town: str) -> bool:
    return town.lower().endswith(".xodr")


def town_name(town: str) -> str:
    """CARLA's Town01_Opt is Town01 in layers."""
    return Path(town).stem.lower().removesuffix("_opt")


class CaseSet(Group):
    cases: Natural
    # How many to generate, or which to use.
    towns: Annotated[Count | Annotated[tuple[str, ...], Field(min_length=1)], NAME_OR_PATH]
    vehicles: Annotated[int, Field(ge=1, le=26)]
    simulator: Literal["builtin", "carla"]
    style: Style
    truth_every: Natural
    variety: Share = neutral(0)
    frames: Annotated[int, Field(ge=2, le=1001)] | None = neutral(None)  # if not clips.frames

    @property
    def named_towns(self) -> tuple[str, ...]:
        return self.towns if isinstance(self.towns, tuple) else ()

    @property
    def map_files(self) -> tuple[str, ...]:
        return tuple(filter(is_map_file, self.named_towns))

    def is_varied(self, town: int) -> bool:
        """Whether the town of this number is among the `variety` share, which is spread evenly."""
        return round((town + 1) * self.variety + 1e-9) > round(town * self.variety + 1e-9)

    @model_validator(mode="after")
    def _towns_suit_the_simulator(self) -> Self:
        if self.simulator == "carla" and (self.map_files or not self.named_towns):
            raise ValueError("with CARLA, towns must be a list of its maps, such as [Town01, Town03]")
        if self.simulator == "builtin" and self.map_files != self.named_towns:
            raise ValueError("with the built-in simulator, towns must be a number or a list of .xodr files")
        return self


class Simulate(Group):
    seed: Natural
    pairs: CaseSet
    stand_in: CaseSet
    benchmark: CaseSet
    long: CaseSet | None = neutral(None)
    cases_per_shard: Count
    rig: Rig
    planning: Planning

    @property
    def sets(self) -> dict[str, CaseSet]:
        return {name: cases for name, cases in self if isinstance(cases, CaseSet)}

    @model_validator(mode="after")
    def _benchmark_is_unseen(self) -> Self:
        trained = {town_name(town) for town in (*self.pairs.named_towns, *self.stand_in.named_towns)}
        unseen = [town for cases in (self.benchmark, self.long) if cases for town in cases.named_towns]
        if both := [town for town in unseen if town_name(town) in trained]:
            raise ValueError(f"{Path(both[0]).stem} is a benchmark town and a training town")
        return self


class Carla(Group):
    """How to reach servers. None of it changes a clip."""

    binary: LocalPath | None
    image: str | None
    attach: tuple[Annotated[str, StringConstraints(pattern=r"^.+:\d+$")], ...]
    environment: Path = Path("~/.cache/codrive/carla")  # expanded on the machine that films
    servers: Count
    gpus_per_server: Share
    first_port: Annotated[int, Field(ge=1024, le=65000)]
    restart_every: Count
    timeout: Positive
    startup_timeout: Positive

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.binary, self.image, self.attach))) > 1:
            raise ValueError("give only one of binary, image and attach")
        return self
