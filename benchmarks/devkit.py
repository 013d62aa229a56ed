"""nuscenes-devkit, in an environment of its own because it needs NumPy 1."""

import json
import subprocess
import venv
from pathlib import Path
from typing import Any

ENVIRONMENT = Path(__file__).parents[1] / "build/devkit"


def devkit_python() -> Path:
    python = ENVIRONMENT / "bin/python"
    installed = ENVIRONMENT / ".installed"
    if not installed.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "nuscenes-devkit==1.2.0"], check=True)
        installed.touch()
    return python


def run_with_devkit(script: str, argument: Path) -> Any:
    """What the script prints, as JSON."""
    return json.loads(subprocess.check_output([devkit_python(), "-c", script, argument]))
