"""Tables in text files, as people, loggers and spreadsheets write them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float64

from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.files import require_within

LARGEST_TEXT = 200  # MB; twenty hours of poses take 110
# What to multiply by, for seconds, metres and degrees.
UNITS = {
    **dict.fromkeys(["s", "sec", "seconds", "m", "metres", "meters", "deg", "degrees", "°"], 1.0),
    **dict.fromkeys(["ms", "mm"], 1e-3),
    **dict.fromkeys(["us", "µs"], 1e-6),
    **dict.fromkeys(["rad", "radians"], 180 / math.pi),
    "ns": 1e-9,
    "cm": 1e-2,
    "ft": 0.3048,
}
# As TUM, EuRoC and ROS name the columns.
OTHER_NAMES = {"t": "time", "timestamp": "time", "stamp": "time", "tx": "x", "ty": "y", "tz": "z", "yaw": "heading"}
FIELD = re.compile(r"""[^\s,;"']+""")
HEADING = re.compile(r"""([^\s,;"'#%(\[]+)(?:\s*[(\[]([^)\]]*)[)\]])?""")  # a name, and perhaps a unit in brackets
DATE_AND_TIME = re.compile(r"(\d{4}-\d\d-\d\d) (?=\d\d:)")


@dataclass(frozen=True)
class TextTable:
    path: Path
    lines: list[int]  # of each row, from 1
    columns: dict[str, Sequence[str]]
    units: dict[str, str]  # those that the header gives

    def numbers(self, name: str) -> Float64[np.ndarray, " row"]:
        """In seconds, metres or degrees, if the header names another unit. A `time` may be a date or a clock's."""
        unit = self.units.get(name, "m")
        if unit not in UNITS:
            raise BadRecording(f"{self.path} gives {name} in '{unit}', which is none of {', '.join(UNITS)}")
        cells = zip(self.lines, self.columns[name], strict=True)
        return UNITS[unit] * np.array([_number(cell, self.path, line, is_time=name == "time") for line, cell in cells])

    def stacked(self, *names: str) -> Float64[np.ndarray, "row column"]:
        return np.column_stack([self.numbers(name) for name in names])

    def times(self) -> Float64[np.ndarray, " row"]:
        """The `time` column of a table that has a row for each frame or pose."""
        times = self.numbers("time")
        steps = np.diff(times)
        if (steps < 0).any():
            line = self.lines[int((steps < 0).argmax()) + 1]
            raise BadRecording(f"the time goes back at line {line} of {self.path}. If a clock restarts, split it there")
        if len(steps) and not 1e-3 <= (usual := np.median(steps)) < 1:
            raise BadRecording(
                f"the times in {self.path} are {usual:g} apart, so they are not seconds with their fractions. "
                "Convert them, or name the unit in a header, as in time_ms"
            )
        return times


def read_table(path: Path, names: Sequence[str]) -> TextTable:
    """A table with at least these columns, which come in this order unless a header says otherwise.

    The header may be a comment, and anything above it is a title. It may give units, as time_ms or `heading (rad)`.
    """
    lines = [DATE_AND_TIME.sub(r"\1T", line.lower()) for line in _lines(path)]
    start, headings = _find_header(lines, names, path)
    rows = {
        number: fields
        for number, line in enumerate(lines[start:], start + 1)
        if (fields := FIELD.findall(_without_comment(line)))
    }
    if not rows:
        raise BadRecording(f"{path} is empty")
    for number, fields in rows.items():
        if len(fields) != len(headings):
            wanted = ", ".join(name for name, _ in headings)
            raise BadRecording(f"line {number} of {path} must hold {wanted}, with decimal points in numbers")
    columns = zip((name for name, _ in headings), zip(*rows.values(), strict=True), strict=True)
    return TextTable(path, list(rows), dict(columns), {name: unit for name, unit in headings if unit})


def _find_header(lines: Sequence[str], names: Sequence[str], path: Path) -> tuple[int, list[tuple[str, str]]]:
    """The index of the line after the header, and each column's name and unit."""
    start = 0
    header = [(name, "") for name in names]
    near_miss = None
    for index, line in enumerate(lines):
        fields = FIELD.findall(_without_comment(line))
        if len(fields) >= len(names) and sum(bool(re.match(r"[-+.]*\d", field)) for field in fields) > len(fields) / 2:
            break  # the first row
        headings = [_heading(*found) for found in HEADING.findall(line.rpartition(": ")[2])]
        missing = [name for name in names if name not in dict(headings)]
        is_comment = not fields
        if not missing and not (is_comment and len(headings) != _width(lines[index + 1 :])):
            start = index + 1
            header = headings
        elif len(missing) <= len(names) / 2 and len(names) > 1:
            near_miss = index + 1
    if near_miss and not start:
        raise BadRecording(f"line {near_miss} of {path} looks like a header, but must name just {', '.join(names)}")
    if len(dict(header)) < len(header):
        raise BadRecording(f"line {start} of {path} names a column twice")
    return start, header


def _width(lines: Sequence[str]) -> int:
    """Of the first row."""
    return next(filter(None, (len(FIELD.findall(_without_comment(line))) for line in lines)), 0)


def _heading(word: str, unit: str) -> tuple[str, str]:
    name, _, ending = word.rpartition("_")
    if not unit and name and ending in UNITS:
        return _heading(name, ending)
    name = word.replace("_", "")
    return OTHER_NAMES.get(name, name), unit.strip()


def read_rows(path: Path, count: int) -> list[tuple[str, list[float]]]:
    """Each line's `label:`, if it has one, and its numbers, as in KITTI's files."""
    rows = []
    for number, line in enumerate(_lines(path), 1):
        label, _, values = _without_comment(line).rpartition(":")
        if not (fields := FIELD.findall(values)):
            continue
        if len(fields) != count:
            raise BadRecording(f"line {number} of {path} must hold {count} finite numbers, with decimal points")
        rows.append((label.strip(), [_number(field, path, number) for field in fields]))
    if not rows:
        raise BadRecording(f"{path} is empty")
    return rows


def _lines(path: Path) -> list[str]:
    try:
        require_within(path, LARGEST_TEXT)
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise BadRecording(f"{path} is not UTF-8 text") from error
    except OSError as error:
        raise BadRecording(f"{path} cannot be read: {error.strerror}") from error


def _without_comment(line: str) -> str:
    """A spreadsheet's #N/A and #VALUE! are no comments, but values that are missing."""
    return re.sub(r"#(?!n/a|[a-z/0]+[!?]).*", "", line, flags=re.IGNORECASE)


def _number(text: str, path: Path, line: int, is_time: bool = False) -> float:
    try:
        value = _clock_seconds(text) if is_time and ":" in text else float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadRecording(f"line {line} of {path} has '{text[:40]}' where a finite number should be")
    return value


def _clock_seconds(text: str) -> float:
    """From an ISO date and time, or from [hours:]minutes:seconds."""
    if "-" in text:
        moment = datetime.fromisoformat(text.upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    parts = text.split(":")
    if len(parts) > 3:
        raise ValueError("a timecode counts frames, at a rate that it does not give")
    return math.fsum(float(part) * 60**place for place, part in enumerate(reversed(parts)))
