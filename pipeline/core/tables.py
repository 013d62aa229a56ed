"""Rows of numbers in text files, as people and spreadsheets write them."""

import math
import re
from pathlib import Path

from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.files import require_within

LARGEST_TEXT = 200  # MB; twenty hours of poses take 110


def read_rows(path: Path, count: int, header: tuple[str, ...] = ()) -> list[tuple[str, list[float]]]:
    """Each line's `label:`, if it has one, and its numbers. Blank lines and `#` comments are passed over.

    If a line names the columns of `header`, it gives their order, and anything above it is a title.
    """
    require_within(path, LARGEST_TEXT)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadRecording(f"{path} is not UTF-8 text") from error
    # A comment's # is followed by a space; a spreadsheet's #N/A is not.
    lines = [re.sub(r"#+(\s.*)?$", "", line).rpartition(":") for line in text.splitlines()]
    fields = [re.findall(r"""[^\s,;"']+""", line.lower()) for _, _, line in lines]
    start = 0
    order = list(range(count))
    if header and (named := [number for number, line in enumerate(fields) if set(header) <= set(line)]):
        start = named[0] + 1
        count = len(fields[named[0]])
        order = [fields[named[0]].index(name) for name in header]
    rows = []
    for number in (number for number in range(start, len(lines)) if fields[number]):
        try:
            values = [float(fields[number][column]) for column in order] if len(fields[number]) == count else []
        except ValueError as error:
            raise BadRecording(f"line {number + 1} of {path}: {error}") from error
        if not values or not all(map(math.isfinite, values)):
            raise BadRecording(f"line {number + 1} of {path} must hold {count} finite numbers, with decimal points")
        rows.append((lines[number][0].strip(), values))
    if not rows:
        raise BadRecording(f"{path} is empty")
    return rows
