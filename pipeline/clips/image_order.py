"""The order of a folder's images, by the numbers in their names."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from codrive.pipeline.clips.footage import IMAGES

NUMBER = re.compile(r"\d+(?:\.\d+)?")


def numbers_in(path: Path) -> list[Decimal]:
    return [Decimal(number) for number in NUMBER.findall(path.stem)]


def numbered_images(files: Iterable[Path]) -> list[Path]:
    """The images among the files, with 2.png before 10.png, and 1.15.png before 1.2.png."""
    return sorted((path for path in files if path.suffix.lower() in IMAGES), key=numbers_in)
