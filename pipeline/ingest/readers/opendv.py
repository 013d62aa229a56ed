"""OpenDV-YouTube: its list, as CSV or JSON, and the videos anywhere below the root, named by their ids."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from codrive.pipeline.clips.footage import VIDEOS
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import visible_files
from codrive.pipeline.ingest.checks import Rejected
from codrive.pipeline.ingest.readers.common import read_json, reading
from codrive.pipeline.ingest.readers.video import video_parts
from codrive.pipeline.ingest.scenes import RecordedScene
from codrive.pipeline.params.data import ClipSize, Source, Split

ABSENT = "not downloaded"  # videos go private, and most users fetch a part, so this is no fault
# Each field's name in the JSON list, or the start of its heading in the CSV.
FIELDS = {
    "link": "link",
    "youtuber": "youtuber",
    "split": "train",
    "subset": "mini",
    "start_discard": "discardedlengthatthebegin",
    "end_discard": "discardedlengthattheend",
}


@dataclass(frozen=True)
class Entry:
    id: str
    channel: str
    split: Split
    head: float  # seconds to cut
    tail: float


def scenes(source: Source, size: ClipSize) -> Iterator[RecordedScene]:
    entries = read_list(source.root, source.mini)
    videos = downloaded(source.root)
    if not videos.keys() & {entry.id for entry in entries}:
        raise UserError(f"{source.root} holds none of the listed videos. `codrive download-opendv` fetches them.")
    for entry in entries:
        if entry.id in videos:
            yield from video_parts(
                videos[entry.id], source, size, entry.head, entry.tail, name=entry.id, split=entry.split
            )
        else:
            yield RecordedScene(name=entry.id, stamp="", open=_absent, split=entry.split)


def _absent() -> NoReturn:
    raise Rejected(ABSENT, "the video has not been downloaded")


def downloaded(root: Path) -> dict[str, Path]:
    return {path.stem: path for path in visible_files(root) if path.suffix.lower() in VIDEOS}


def read_list(root: Path, mini: bool) -> list[Entry]:
    lists = [
        path
        for path in sorted([*root.glob("*"), *root.glob("meta/*")])
        if path.stem.lower() == "opendv-youtube" and path.suffix.lower() in (".csv", ".json")
    ]
    if not lists:
        raise UserError(f"{root} has no OpenDV-YouTube.csv or .json, in itself or in meta/.")
    found = [_entries(path, mini) for path in lists]
    if any(entries != found[0] for entries in found):
        raise UserError(f"{lists[0]} and {lists[-1]} list different videos or discards. Keep one of them.")
    return found[0]


def _entries(path: Path, mini: bool) -> list[Entry]:
    rows = read_json(path, list[dict[str, Any]]) if path.suffix.lower() == ".json" else _csv_rows(path)
    entries = {}
    for number, row in enumerate(rows, start=1):
        values = {name: str(row.get(name, "")).strip() for name in FIELDS}
        # From the link: spreadsheets turn the ids that start with a dash into #NAME?.
        id = re.search(r"(?:v=|youtu\.be/)([\w-]{11})(?![\w-])", values["link"], re.ASCII)
        split = values["split"].lower()
        discards = [values["start_discard"], values["end_discard"]]
        if (
            not id
            or split not in ("train", "val")
            or not all(re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?0?\d)?", each) for each in discards)
        ):
            raise BadRecording(
                f"entry {number} of {path} needs a YouTube link, Train or Val, and both discards in seconds"
            )
        if not mini or values["subset"].lower() == "mini":
            head, tail = (float(each.replace(",", ".")) for each in discards)
            entries[id[1]] = Entry(id[1], values["youtuber"], "val" if split == "val" else "train", head, tail)
    if not entries:
        raise BadRecording(f"{path} lists no video" + (" of the Mini set" if mini else ""))
    return sorted(entries.values(), key=lambda entry: entry.id)


def _csv_rows(path: Path) -> list[dict[str, Any]]:
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    # Whatever follows the Link heading is the separator, and anything above that line is a title.
    if not (heading := re.search(r'^(?:.*[,;\t])? *"?link *"? *([,;\t])', text, re.IGNORECASE | re.MULTILINE)):
        raise BadRecording(f"{path} has no column headed Link")
    try:
        headings, *rows = csv.reader(io.StringIO(text[heading.start() :]), delimiter=heading[1], skipinitialspace=True)
    except csv.Error as error:
        raise BadRecording(f"{path} cannot be read: {error}") from error
    plain = [re.sub("[^a-z]", "", each.lower()) for each in headings]
    names = [next((name for name, start in FIELDS.items() if each.startswith(start)), each) for each in plain]
    return [dict(zip(names, row, strict=False)) for row in rows if "".join(row).strip()]
