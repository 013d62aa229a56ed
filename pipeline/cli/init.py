"""Making a folder in which `dvc repro` works."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from codrive.models.catalogue import recognised
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import licence_notice
from codrive.pipeline.params.files import PARAMS, preset, validated, with_overrides, write_yaml
from codrive.pipeline.runner.graph import TEMPLATES

# The templates are links to the checkout's own files, so that there is one copy of each.
COPIED = {
    "dvc.yaml": "dvc.yaml",
    "dvc_config": ".dvc/config",
    "gitignore": ".gitignore",
    "ray_job.yaml": "ray_job.yaml",
    "prefect.yaml": "prefect.yaml",
}


def init_workspace(folder: Path, name: str, overrides: Sequence[str] = ()) -> None:
    values = with_overrides(preset(name), overrides)
    params = validated(values, "--set", for_training=True)
    if backbone := params.model.pretrained and recognised(params.model.pretrained):
        print(licence_notice(backbone))
    for taken in (PARAMS.name, ".dvc", *COPIED.values()):
        if (folder / taken).exists():
            raise UserError(f"{folder / taken} exists already. Choose another folder.")
    if not shutil.which("git"):
        raise UserError("DVC needs git, which is not installed.")
    folder.mkdir(parents=True, exist_ok=True)
    for command in (["git", "init", "--quiet"], [sys.executable, "-m", "dvc", "init", "--quiet"]):
        subprocess.run(command, cwd=folder, check=True, env=os.environ | {"DVC_NO_ANALYTICS": "1"})
    for source, target in COPIED.items():
        shutil.copyfile(TEMPLATES / source, folder / target)
    write_yaml(values, folder / PARAMS)
    # DVCLive and `dvc exp` fail in a repository without a commit.
    if subprocess.run(["git", "rev-parse", "--verify", "--quiet", "HEAD"], cwd=folder, capture_output=True).returncode:
        files = [str(PARAMS), *COPIED.values(), ".dvc/.gitignore", ".dvcignore"]
        git = ["git", "-c", "user.name=CoDrive", "-c", "user.email=codrive@localhost", "-c", "commit.gpgsign=false"]
        for command in (["add", *files], ["commit", "--quiet", "--message", f"Start from the {name} preset", *files]):
            subprocess.run([*git, *command], cwd=folder, check=True)
