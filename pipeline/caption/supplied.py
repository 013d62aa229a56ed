"""Captions that the user has written, for a recording or for one clip."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from codrive.pipeline.clips.findings import HELD_OUT
from codrive.pipeline.clips.shards import Row
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_within
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.tables import LARGEST_TEXT

# Whatever stands between the two headings is the separator, and anything above their line is a title.
HEADER = re.compile(r'^ *"?(?:name|caption) *"? *([,;\t]) *"?(?:name|caption)\b', re.IGNORECASE | re.MULTILINE)


def supplied_captions(path: Path, clips: Sequence[Row]) -> dict[str, str]:
    """By the clip's id."""
    written = _read(path)
    captions = {}
    unused = set(written)
    for clip in clips:
        if names := [name for name in _names(clip) if name in written]:
            captions[clip["id"]] = written[names[0]]
            unused.difference_update(names)
    if not captions:
        raise UserError(
            f"{path} names no clip or recording. It has {min(written, default='no rows')}, "
            f"and a recording is named like {clips[0]['scene']}."
        )
    if unused:
        say(f"{len(unused)} name(s) in {path} match no clip or recording, such as {min(unused)}.")
    return captions


def _names(clip: Row) -> list[str]:
    """What may stand for a clip, the most particular first."""
    scene = PurePosixPath(clip["scene"].removesuffix(HELD_OUT))
    recordings = [str(scene), str(scene).removesuffix(scene.suffix)]
    names = [clip["id"], *(f"{clip['source']}/{recording}" for recording in recordings), *recordings, clip["source"]]
    return [name.lower() for name in names]


def _read(path: Path) -> dict[str, str]:
    try:
        require_within(path, LARGEST_TEXT, UserError)
        text = path.read_text(encoding="utf-8-sig")
        if not (header := HEADER.search(text)):
            raise UserError(f"{path} needs a header with the two columns name and caption.")
        headings, *rows = csv.reader(io.StringIO(text[header.start() :]), delimiter=header[1], skipinitialspace=True)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"caption.file cannot be read as a CSV file in UTF-8: {error}") from error
    captions: dict[str, str] = {}
    for row in filter(any, ([" ".join(cell.split()) for cell in row] for row in rows)):
        if len(row) < 2 or any(row[2:]):
            raise UserError(f"the row '{row[0]}' of {path} needs two cells. Put a caption with commas in quotes.")
        name, caption = row[:2] if headings[0].strip().lower() == "name" else row[1::-1]
        if captions.setdefault(name.lower().replace("\\", "/"), caption) != caption:
            raise UserError(f"{path} has two captions for {name}.")
    return captions
