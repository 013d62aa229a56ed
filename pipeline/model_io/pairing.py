"""A denoiser means nothing beside a codec or a text encoder other than those that it was trained with."""

import json
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_hash
from codrive.pipeline.core.seeds import digest


def encoders_digest(folder: Path) -> str:
    """`folder` is a model, or a workspace's encoders."""
    weights = [path for part in ("vae", "text_encoder") for path in sorted((folder / part).glob("*.safetensors"))]
    scale = json.loads((folder / "vae/config.json").read_bytes()).get("scaling_factor")
    return digest([file_hash(path) for path in weights], scale)


def record_encoders(denoiser: Path, encoders: Path) -> None:
    (denoiser / layout.TRAINED_WITH).write_text(json.dumps({"digest": encoders_digest(encoders)}))


def denoiser_in(folder: Path) -> Path:
    """`folder` is a whole model, or a denoiser already."""
    return folder / "transformer" if (folder / "model_index.json").exists() else folder


def require_pair(denoiser: Path, encoders: Path) -> None:
    if not denoiser.is_dir():
        raise UserError(f"{denoiser} does not exist.")
    if _trained_with(denoiser) != encoders_digest(encoders):
        raise UserError(
            f"{denoiser} was trained with another codec or text encoder than those in {encoders}.\n"
            "To go on from a model with all its parts, use `codrive init DIR --from MODEL`."
        )


def _trained_with(denoiser: Path) -> str:
    if (denoiser / layout.TRAINED_WITH).exists():
        return str(json.loads((denoiser / layout.TRAINED_WITH).read_bytes())["digest"])
    # Denoisers of version 1 have no record, but lie in a model or in a workspace's outputs/stages.
    place = denoiser.resolve()
    for encoders in (place.parent, place.parent.parent / layout.ENCODERS.name):
        if (encoders / "vae/config.json").exists():
            return encoders_digest(encoders)
    raise UserError(f"nothing says which encoders {denoiser} was trained with. Name it within its model or workspace.")
