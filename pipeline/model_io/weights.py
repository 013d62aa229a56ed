"""Denoisers on disk, read and written a tensor at a time, so that no process holds a second copy of a large one."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from codrive.models.transformer import FORMAT_VERSION
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError, check_version

STEM = "diffusion_pytorch_model"
SHARD_BYTES = 4 << 30
Weights = dict[str, Callable[[], Tensor]]


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").exists():
        raise UserError(f"{folder} is not a denoiser: it has no config.json.")
    config = json.loads((folder / "config.json").read_bytes())
    check_version(config.get("format_version", 1), FORMAT_VERSION, folder)
    return {key: value for key, value in config.items() if not key.startswith("_")}


def base_of(folder: Path) -> Path | None:
    """If the folder holds only adapters: the weights that they adapt, relative to the workspace."""
    marker = folder / layout.ADAPTERS
    return Path(json.loads(marker.read_bytes())["base"]) if marker.exists() else None


def open_weights(*folders: Path) -> Weights:
    """A later folder's tensors replace an earlier one's."""
    weights: Weights = {}
    for folder in folders:
        index = folder / f"{STEM}.safetensors.index.json"
        names = (
            set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {f"{STEM}.safetensors"}
        )
        for path in (folder / name for name in sorted(names)):
            try:
                file: Any = safe_open(path, "pt")
            except (SafetensorError, OSError) as error:
                raise UserError(f"{path} cannot be read: {error}") from error
            weights |= {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
    return weights


def write_denoiser(folder: Path, config: Mapping[str, Any], tensors: Iterable[tuple[str, Tensor]]) -> None:
    """In the layout of `save_pretrained`."""
    folder.mkdir(parents=True, exist_ok=True)
    places: dict[str, str] = {}
    for number, shard in enumerate(_shards(tensors), start=1):
        save_file(shard, path := folder / f"{STEM}-{number:05d}.safetensors", {"format": "pt"})
        places |= dict.fromkeys(shard, path.name)
    if number == 1:
        path.replace(folder / f"{STEM}.safetensors")
    else:
        (folder / f"{STEM}.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    own = {key: value for key, value in config.items() if not key.startswith("_")}
    (folder / "config.json").write_text(json.dumps({"_class_name": "CoDriveTransformer", **own}, indent=2))


def _shards(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > SHARD_BYTES:
            yield shard
            shard = {}
            size = 0
        shard[name] = tensor.detach().cpu().contiguous()
        size = size + tensor.nbytes
    yield shard


def merge_adapters(adapters: Path, out: Path) -> None:
    """Write a plain denoiser. Adapters are trained with a scale of 1."""
    weights = open_weights(Path(str(base_of(adapters))), adapters)

    def merged(name: str) -> Tensor:
        weight = weights[name]().float()
        down, up = (weights.get(name.removesuffix("weight") + f"lora_{part}.default.weight") for part in "AB")
        return weight + up() @ down() if up and down else weight

    write_denoiser(out, read_config(adapters), ((name, merged(name)) for name in weights if ".lora_" not in name))
