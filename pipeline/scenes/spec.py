"""What a scene file may say."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from codrive.pipeline.params.base import Group, NonNegative, Positive, Share

MOST_FRAMES = 3001
View = Literal["left", "center", "right"]


class SceneRig(Group):
    field_of_view: Annotated[float, Field(gt=10, lt=160)]  # of the whole width of the given images
    side_yaw: float = 55
    pitch: float = 0
    height: Positive
    side_offset: NonNegative = 0.35
    ahead: float = 0
    center_ahead: float = 0.3
    principal_point: tuple[Share, Share] = (0.5, 0.5)
    aspect: Positive | None = None  # if given, images of another shape are refused


RIGS = {
    "codrive": SceneRig(field_of_view=70, pitch=-4, height=1.65, aspect=640 / 384),
    "nuscenes": SceneRig(
        field_of_view=64.6, height=1.51, side_offset=0.5, principal_point=(0.510, 0.546), aspect=16 / 9
    ),
    "waymo": SceneRig(field_of_view=50, side_yaw=44.4, height=2.12, side_offset=0.1, center_ahead=0.05, aspect=3 / 2),
}


class Vehicle(Group):
    images: dict[View, Path] | None = None
    start: tuple[float, float, float] | None = None  # x, y, and heading in degrees
    speed: Positive | None = None
    path: str | Annotated[tuple[tuple[float, float], ...], Field(min_length=1, max_length=MOST_FRAMES)]


class FromClip(Group):
    folder: Path
    id: str


class SceneFile(Group):
    clip: FromClip | None = None
    rig: Literal["codrive", "nuscenes", "waymo"] | SceneRig | None = None
    prompt: str | None = None
    frames: Annotated[int, Field(ge=2, le=MOST_FRAMES)] | None = None
    vehicles: dict[Annotated[str, StringConstraints(pattern="^[a-z]$")], Vehicle] = Field(default_factory=dict)
