"""nuscenes-devkit, in an environment of its own because it needs NumPy 1, which has no build for our Python."""

import json
import subprocess
from pathlib import Path
from typing import Any

from codrive.pipeline.core.environments import SideEnvironment

ENVIRONMENT = SideEnvironment(Path(__file__).parents[1] / "build/devkit", "3.12", ("nuscenes-devkit==1.2.0",))


def devkit_python() -> Path:
    ENVIRONMENT.install()
    return ENVIRONMENT.python


def run_with_devkit(script: str, argument: Path) -> Any:
    """What the script prints, as JSON."""
    return json.loads(subprocess.check_output([devkit_python(), "-c", script, argument]))
