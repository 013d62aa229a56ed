"""Finding a pretrained backbone, and laying its parts out as a workspace's encoders."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codrive.models.catalogue import CATALOGUE, WAN, Pretrained, in_folder, recognised
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError

PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.py")
DENOISER = "transformer/config.json"


def find_backbone(name: str, weights: bool = True) -> Path:
    """A folder, or the download of a hub name."""
    if not (folder := Path(name).expanduser()).is_dir():
        if name.startswith(("/", ".", "~")) or name.count("/") != 1:
            raise UserError(f"model.pretrained is {name}, which is neither a folder nor a hub name.")
        folder = _download(name, ["model_index.json", DENOISER])
        if weights:
            _require_supported(name, folder)  # before tens of gigabytes arrive
            folder = _download(name, None)
    _require_supported(name, folder)
    return folder


def _download(name: str, only: list[str] | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=only, ignore_patterns=list(PICKLES)))
    except (OSError, ValueError) as error:
        raise UserError(f"the model {name} could not be loaded: {error}") from error


def _require_supported(name: str, folder: Path) -> None:
    backbone = in_folder(folder)
    if backbone is None or not (folder / DENOISER).exists():
        titles = " or ".join(each.title for each in CATALOGUE.values())
        raise UserError(f"{name} is not an image-to-video checkpoint of {titles} in diffusers' layout.")
    if _read(folder / DENOISER).get("use_meanflow"):
        raise UserError(f"{name} is step-distilled, and cannot be trained by flow matching. Take the plain model.")
    if backbone is WAN and not _read(folder / "model_index.json").get("expand_timesteps"):
        raise UserError(f"{name} is a Wan model that takes its first frame in another way. Take {WAN.title}.")


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}. Download it again.") from error


def describe_backbone(name: str) -> tuple[Pretrained, dict[str, Any]]:
    """Which backbone `model.pretrained` is, and its denoiser's sizes. A published one needs no download."""
    backbone = recognised(name)
    if backbone and not Path(name).expanduser().is_dir():
        return backbone, dict(backbone.denoiser)
    folder = find_backbone(name, weights=False)
    backbone = in_folder(folder)
    assert backbone is not None
    return backbone, _read(folder / DENOISER)


def licence_notice(backbone: Pretrained) -> str:
    return f"{backbone.title} is under {backbone.licence}."


def import_backbone(source: Path, out: Path, copy: Callable[[str, str], object] = shutil.copyfile) -> None:
    """Copies, because DVC makes its outputs read-only, and through a link that would reach the user's files."""
    from codrive.models.pipeline import SHARED

    stock = _read(source / "model_index.json")
    parts = {name: stock.get(name, [None, None]) for name in SHARED}
    folders = {name: name for name, (library, _) in parts.items() if library} | {"transformer": layout.BACKBONE.name}
    for part, target in folders.items():
        if not (source / part).is_dir():
            raise UserError(f"{source} lacks the folder {part}. Download the whole checkpoint.")
        shutil.copytree(source / part, out / target, ignore=shutil.ignore_patterns(*PICKLES), copy_function=copy)
    index = {"_class_name": "CoDrivePipeline", "transformer": [None, None], "depth": [None, None]}
    (out / "model_index.json").write_text(json.dumps(index | parts, indent=2))
