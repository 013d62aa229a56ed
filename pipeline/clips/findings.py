"""What ingesting found in each scene. It lies beside the shards, a line for a scene, and the data report reads it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from codrive.pipeline.core.files import printable

FINDINGS = "findings.jsonl"
HELD_OUT = " (held-out end)"  # after the name of a recording that is split by time
Printable = Annotated[str, BeforeValidator(printable)]


class Kept(BaseModel):
    seconds: float  # that no earlier clip shows
    speed: float | None = None  # m/s
    turn: float | None = None  # degrees to the left


class Rejection(BaseModel):
    reason: str
    cause: Printable


class Findings(BaseModel):
    source: str
    scene: str
    gaps: int = 0
    unread_cameras: list[str] = []
    kept: list[Kept] = []
    rejected: list[Rejection] = []  # each a clip, or the whole scene


def read_findings(folder: Path) -> Iterator[Findings]:
    with (folder / FINDINGS).open("rb") as lines:
        yield from map(Findings.model_validate_json, lines)
