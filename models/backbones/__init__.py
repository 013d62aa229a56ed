"""The families of denoisers. Each has a file here, and a line in `FAMILIES`."""

from pkgutil import resolve_name
from typing import Any

from codrive.models.backbones.family import Family

FAMILIES = {
    "hunyuan": "codrive.models.backbones.hunyuan:Hunyuan",
    "wan": "codrive.models.backbones.wan:Wan",
    "pixel": "codrive.models.backbones.pixel:Pixel",
}


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise ValueError(f"the backbone family {name} is not one of {', '.join(FAMILIES)}")
    family: type[Family] = resolve_name(FAMILIES[name])
    return family


def family_name(part: Any) -> str | None:
    """The family that a denoiser, a VAE or a pipeline of diffusers belongs to."""
    return next((name for name in FAMILIES if isinstance(part, family_named(name).stock_classes)), None)
