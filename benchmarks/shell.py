"""Workspaces, and commands run in them as a user would."""

import shutil
import subprocess
from pathlib import Path

from codrive.pipeline.cli.init import init_workspace

ROOT = Path("build/bench").absolute()


def new_workspace(name: str, preset: str, *overrides: str) -> Path:
    shutil.rmtree(ROOT / name, ignore_errors=True)
    init_workspace(ROOT / name, preset, overrides)
    return ROOT / name


def shell(workspace: Path, *command: str) -> str:
    result = subprocess.run(command, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout
