"""What a checkpoint needs to run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codrive.models.cameras import Cameras
    from codrive.models.codec import PatchCodec
    from codrive.models.controls import Boxes
    from codrive.models.pipeline import CoDrivePipeline
    from codrive.models.rollout import Rollout
    from codrive.models.transformer import CoDriveTransformer

__all__ = ["Boxes", "Cameras", "CoDrivePipeline", "CoDriveTransformer", "PatchCodec", "Rollout"]
_MODULES = {
    "Boxes": "controls",
    "Cameras": "cameras",
    "CoDrivePipeline": "pipeline",
    "CoDriveTransformer": "transformer",
    "PatchCodec": "codec",
    "Rollout": "rollout",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that commands which only read `sizes` or `catalogue` start without torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
