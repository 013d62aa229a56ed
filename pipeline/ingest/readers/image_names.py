"""The order and the times of a folder's images, from their names."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np
from jaxtyping import Float64

from codrive.pipeline.clips.image_order import NUMBER, numbered_images, numbers_in
from codrive.pipeline.ingest.checks import Rejected

NO_ORDER = "no order"
EPOCH = (10**9, 2 * 10**9)  # seconds since 1970, from 2001 to 2033


def in_order(files: Iterable[Path]) -> list[Path]:
    """The images among the files, if their names leave no doubt of their order."""
    images = numbered_images(files)
    for earlier, later in pairwise(images):
        is_alike = NUMBER.split(earlier.stem.lower()) == NUMBER.split(later.stem.lower())
        if not is_alike or numbers_in(earlier) == numbers_in(later):
            raise Rejected(
                NO_ORDER,
                f"the order of {earlier.name} and {later.name} is not clear. "
                "A folder's images must be of one camera, and their names differ only in their numbers",
            )
    return images


def times_from_names(images: Sequence[Path], rate: float) -> Float64[np.ndarray, " frame"]:
    """Names that are times give them. Other numbers count frames at `rate`, so that a missing one leaves a gap."""
    fields = [field for field in zip(*map(numbers_in, images), strict=True) if len(set(field)) > 1]
    if not fields or len(set(fields[0])) < len(images):  # one image, or a date and a time in several parts
        return np.arange(len(images)) / rate
    numbers = fields[0]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    usual = median_low(steps)
    elapsed = np.array([number - numbers[0] for number in numbers], float)
    for per_second in (1, 10**3, 10**6, 10**9):
        is_time = per_second == 1 or EPOCH[0] <= numbers[0] / per_second < EPOCH[1]
        if is_time and Decimal("0.002") <= usual / per_second < 1:
            return np.asarray(elapsed / per_second)
    # Every third frame of a video is numbered 0, 3, 6; a logger's own clock gives 0, 33, 67.
    is_counter = all(step % min(steps) == 0 for step in steps)
    regular = [step for step in steps if step < usual * Decimal("1.5")]
    return np.asarray(elapsed / float(min(steps) if is_counter else sum(regular) / len(regular)) / rate)
