"""What a reader says about a recording. Cutting it into clips is written once, elsewhere."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float64


@dataclass(frozen=True)
class Recording:
    """Where a recording's files are. `stamp` changes when any of them does."""

    name: str
    video: Path | None
    images: tuple[Path, ...]
    poses: Path | None
    calibration: Path | None
    times: Path | None
    stamp: str


@dataclass(frozen=True)
class Track:
    """A camera's geometry, with a pose for every frame of the recording."""

    world_from_camera: Float64[np.ndarray, "frame 4 4"]
    intrinsics: Float64[np.ndarray, "3 3"]
