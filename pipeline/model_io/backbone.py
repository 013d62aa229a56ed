"""Finding HunyuanVideo-1.5, and laying its parts out as a workspace's encoders."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from codrive.models.pipeline import SHARED
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.loading import loading

PIPELINE = "HunyuanVideo15ImageToVideoPipeline"
PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.py")


def find_backbone(name: str) -> Path:
    """A folder, or the download of a hub name."""
    if not (folder := Path(name).expanduser()).is_dir():
        if name.startswith(("/", ".", "~")) or name.count("/") != 1:
            raise UserError(f"model.pretrained is {name}, which is neither a folder nor a hub name.")
        with loading(name):
            folder = Path(snapshot_download(name, ignore_patterns=list(PICKLES)))
    index = folder / "model_index.json"
    if not index.exists() or json.loads(index.read_bytes()).get("_class_name") != PIPELINE:
        raise UserError(f"{name} is not a {PIPELINE}. It must be an image-to-video checkpoint in diffusers' layout.")
    if json.loads((folder / "transformer/config.json").read_bytes()).get("use_meanflow"):
        raise UserError(f"{name} is step-distilled, and cannot be trained by flow matching. Take the plain model.")
    return folder


def import_backbone(source: Path, out: Path, copy: Callable[[str, str], object] = shutil.copyfile) -> None:
    """Copies, because DVC makes its outputs read-only, and through a link that would reach the user's files."""
    for part, target in {**{name: name for name in SHARED}, "transformer": layout.BACKBONE.name}.items():
        shutil.copytree(source / part, out / target, ignore=shutil.ignore_patterns(*PICKLES), copy_function=copy)
    stock = json.loads((source / "model_index.json").read_bytes())
    index = {"_class_name": "CoDrivePipeline", "transformer": [None, None], "depth": [None, None]}
    (out / "model_index.json").write_text(json.dumps(index | {name: stock[name] for name in SHARED}, indent=2))
