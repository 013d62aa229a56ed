"""Rows of numbers in text files, as people and spreadsheets write them."""

import math
import re
from pathlib import Path

from codrive.pipeline.errors import BadRecording


def read_rows(path: Path, count: int, header: tuple[str, ...] = ()) -> list[tuple[str, list[float]]]:
    """Each line's `label:`, if it has one, and its numbers. Blank lines and `#` comments are passed over.

    If a line names the columns of `header`, it gives their order, and anything above it is a title.
    """
    try:
        lines = [line.partition("#")[0].rpartition(":") for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise BadRecording(f"{path} is not UTF-8 text") from error
    fields = [re.findall(r"""[^\s,;"']+""", text.lower()) for _, _, text in lines]
    start, order = 0, list(range(count))
    if header and (named := [number for number, line in enumerate(fields) if sorted(line) == sorted(header)]):
        start, order = named[0] + 1, [fields[named[0]].index(name) for name in header]
    rows = []
    for number in (number for number in range(start, len(lines)) if fields[number]):
        try:
            values = [float(field) for field in fields[number]]
        except ValueError as error:
            raise BadRecording(f"line {number + 1} of {path}: {error}") from error
        if len(values) != count or not all(map(math.isfinite, values)):
            raise BadRecording(f"line {number + 1} of {path} must hold {count} finite numbers, with decimal points")
        rows.append((lines[number][0].strip(), [values[column] for column in order]))
    if not rows:
        raise BadRecording(f"{path} is empty")
    return rows
