"""What a scene file may say."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from codrive.models.paints import PAINTS
from codrive.pipeline.clips.actors import ActorKind
from codrive.pipeline.params.base import Group, Natural, NonNegative, Positive, Share
from codrive.pipeline.params.simulation import MOST_CAMERAS, Camera, CameraName, FieldOfView, Rig, Style
from codrive.pipeline.simulate.rig import cameras
from codrive.pipeline.simulate.scenario import WEATHERS

MOST_FRAMES = 3001
MOST_ACTORS = 500
FASTEST = 60.0  # m/s
VehicleLetter = Annotated[str, StringConstraints(pattern="^[a-z]$")]
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Extent = Annotated[float, Field(gt=0, le=30)]


class SceneCamera(Camera):
    """Its field of view spans the whole width of the given image."""

    principal_point: tuple[Share, Share] = (0.5, 0.5)


class SceneRig(Group):
    """Three cameras with one lens, or else `cameras`."""

    field_of_view: FieldOfView | None = None
    side_yaw: float = 55
    pitch: float = 0
    height: Positive | None = None
    side_offset: NonNegative = 0.35
    ahead: float = 0
    center_ahead: float = 0.3
    principal_point: tuple[Share, Share] = (0.5, 0.5)
    aspect: Positive | None = None  # if given, images of another shape are refused
    cameras: Annotated[dict[CameraName, SceneCamera], Field(min_length=1, max_length=MOST_CAMERAS)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.cameras and (unused := self.model_fields_set - {"cameras", "aspect"}):
            raise ValueError(f"with `cameras`, {min(unused)} has no effect. Describe each camera by itself")
        if not self.cameras and (self.field_of_view is None or self.height is None):
            raise ValueError("give `cameras`, or `field_of_view` and `height`")
        return self

    def named_cameras(self) -> dict[str, SceneCamera]:
        if self.cameras:
            return self.cameras
        three = cameras(Rig(**self.model_dump(exclude={"principal_point", "aspect"})))
        return {
            name: SceneCamera(**dict(camera), principal_point=self.principal_point) for name, camera in three.items()
        }


RIGS = {
    "codrive": SceneRig(field_of_view=70, pitch=-4, height=1.65, aspect=640 / 384),
    "nuscenes": SceneRig(
        field_of_view=64.6, height=1.51, side_offset=0.5, principal_point=(0.510, 0.546), aspect=16 / 9
    ),
    "waymo": SceneRig(field_of_view=50, side_yaw=44.4, height=2.12, side_offset=0.1, center_ahead=0.05, aspect=3 / 2),
}


def _named_rig(value: Any) -> Any:
    if isinstance(value, str) and value not in RIGS:
        raise ValueError(f"there is no rig '{value}'. Choose {', '.join(RIGS)}, or describe its cameras")
    return RIGS[value] if isinstance(value, str) else value


def _known_paint(given: str) -> str:
    paint = given.strip().lower().replace("gray", "grey")
    if paint not in PAINTS and not re.fullmatch("#[0-9a-f]{6}", paint):
        nearest = difflib.get_close_matches(paint, PAINTS, n=1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else f'Choose {", ".join(PAINTS)}, or "#rrggbb" in quotes.'
        raise ValueError(f"'{given}' is not a colour. {hint}")
    return paint


def _given(value: Any) -> Any:
    if value is None:
        raise ValueError('it is empty. Put a colour such as "#3050c8" in quotes, since # begins a comment')
    return value


def _known_weather(weather: str) -> str:
    if weather not in WEATHERS:
        raise ValueError(f"choose one of {', '.join(WEATHERS)}")
    return weather


AnyRig = Annotated[SceneRig, BeforeValidator(_named_rig)]
Paint = Annotated[str, BeforeValidator(_given), AfterValidator(_known_paint)]


class Mover(Group):
    """What vehicles and actors share."""

    start: tuple[Coordinate, Coordinate, Coordinate] | None = None  # x, y, and heading in degrees
    speed: NonNegative | None = None
    path: (
        str | Annotated[tuple[tuple[Coordinate, Coordinate], ...], Field(min_length=1, max_length=MOST_FRAMES)] | None
    ) = None
    colour: Paint = ""


class Vehicle(Mover):
    images: dict[CameraName, Path] | None = None
    rig: AnyRig | None = None  # if not the scene's

    @property
    def is_commanded(self) -> bool:
        return self.path is not None or self.speed is not None


class Actor(Mover):
    kind: ActorKind
    size: tuple[Extent, Extent, Extent] | None = None  # length, width and height
    relative_to: VehicleLetter | None = None  # whose first pose is the origin of `start` and `path`
    during: tuple[NonNegative, NonNegative] | None = None  # the seconds from and until which it is there

    @model_validator(mode="after")
    def _is_somewhere(self) -> Self:
        if self.start is None and self.path is None:
            raise ValueError("an actor needs a `start` or a `path`")
        if self.during and self.during[0] > self.during[1]:
            raise ValueError("`during` ends before it begins")
        return self


class FromClip(Group):
    folder: Path
    id: str
    cameras_of: Annotated[tuple[VehicleLetter, ...], Field(min_length=1)] | None = None  # the others become actors
    actors: bool = True  # whether its recorded ones are kept


class FromTown(Group):
    name: str  # any name, which seeds a generated town, or an .xodr file
    street: Natural = 0
    style: Style = "downtown"
    weather: Annotated[str, AfterValidator(_known_weather)] = "ClearNoon"
    varied: bool = False


class SceneFile(Group):
    clip: FromClip | None = None
    town: FromTown | None = None
    rig: AnyRig | None = None
    prompt: str | None = None
    frames: Annotated[int, Field(ge=2, le=MOST_FRAMES)] | None = None
    collisions: bool = False  # whether road users may touch
    vehicles: dict[VehicleLetter, Vehicle] = Field(default_factory=dict)
    actors: Annotated[tuple[Actor, ...], Field(max_length=MOST_ACTORS)] = ()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.clip and self.town:
            raise ValueError("give a `clip` or a `town`, not both")
        return self
