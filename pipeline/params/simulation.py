"""Parameters of scenario planning and rendering (appendix A.1)."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from codrive.pipeline.params.base import Count, Group, Natural, NonNegative, Positive, Share

Mode = Literal["crossing", "following", "oncoming", "turning", "merging", "parallel"]
Style = Literal["downtown", "old_town"]


class Rig(Group):
    field_of_view: Annotated[float, Field(gt=10, lt=160)]
    side_yaw: float
    pitch: float
    height: Positive
    side_offset: NonNegative
    center_ahead: float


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


class Planning(Group):
    modes: Annotated[tuple[Mode, ...], Field(min_length=1)]
    min_speed: Positive
    max_speed: Positive
    speed_jitter: Share
    lateral_jitter: NonNegative
    lane_changes: bool
    background_vehicles: Natural
    filters: Filters

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        if self.min_speed > self.max_speed:
            raise ValueError("min_speed is above max_speed")
        if self.filters.min_distance >= self.filters.max_distance:
            raise ValueError("filters.min_distance must be below filters.max_distance")
        return self


class CaseSet(Group):
    cases: Count
    towns: Count
    style: Style


class Simulate(Group):
    seed: Natural
    pairs: CaseSet
    stand_in: CaseSet
    benchmark: CaseSet
    cases_per_shard: Count
    truth_every: Natural
    rig: Rig
    planning: Planning
