"""What several readers need."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from codrive.pipeline.core.errors import BadRecording
from codrive.pipeline.core.files import require_within
from codrive.pipeline.core.tables import LARGEST_TEXT

LARGEST_TABLE = 20_000  # MB, of a file that is streamed; real ones reach 1,400
Record = TypeVar("Record")


@contextmanager
def reading(path: Path, megabytes: int = LARGEST_TEXT) -> Iterator[None]:
    try:
        require_within(path, megabytes)
        yield
    except FileNotFoundError as error:
        raise BadRecording(f"{path} is missing") from error
    except (OSError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise BadRecording(f"{path} cannot be read: {error}") from error


def read_json[Record](path: Path, kind: type[Record]) -> Record:
    with reading(path):
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind, strict=False)
