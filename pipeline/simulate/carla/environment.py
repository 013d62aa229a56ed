"""The environment of CARLA's client, which has no build for a Python after 3.12."""

from pathlib import Path

from codrive.pipeline.core.environments import SideEnvironment
from codrive.pipeline.core.errors import UserError

VERSION = "0.9.16"


def client_environment(folder: Path) -> SideEnvironment:
    # Expanded only here, on the machine that uses it: a cluster's nodes may have other home folders.
    return SideEnvironment(folder.expanduser(), "3.12", (f"carla=={VERSION}", "numpy>=2"))


def client_python(folder: Path) -> Path:
    environment = client_environment(folder)
    if not environment.is_current:
        raise UserError(
            f"there is no CARLA {VERSION} client in {environment.folder}.\n"
            "Run `codrive setup-carla` on each machine that films."
        )
    return environment.python
