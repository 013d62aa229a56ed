"""What ingesting found in each scene. It lies beside the shards, a line for a scene, and the data report reads it."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

FINDINGS = "findings.jsonl"


class Kept(BaseModel):
    seconds: float  # that no earlier clip shows
    speed: float | None = None  # m/s
    turn: float | None = None  # degrees to the left


class Rejection(BaseModel):
    reason: str
    cause: str


class Findings(BaseModel):
    source: str
    scene: str
    gaps: int = 0
    kept: list[Kept] = []
    rejected: list[Rejection] = []  # each a clip, or the whole scene


def read_findings(folder: Path) -> Iterator[Findings]:
    with (folder / FINDINGS).open("rb") as lines:
        yield from map(Findings.model_validate_json, lines)
