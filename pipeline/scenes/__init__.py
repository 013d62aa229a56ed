"""Users' own scenes: a short YAML file in, and videos out, or a world for policies to drive in."""

from typing import TYPE_CHECKING

from codrive.pipeline.scenes.loading import load_scene
from codrive.pipeline.scenes.scene import Scene

if TYPE_CHECKING:
    from codrive.pipeline.scenes.driving import DrivingEnv, SingleVehicleEnv

__all__ = ["DrivingEnv", "Scene", "SingleVehicleEnv", "load_scene"]


def __getattr__(name: str) -> object:
    """The environments are imported on first use, since no command needs Gymnasium."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from codrive.pipeline.scenes import driving

    return getattr(driving, name)
