"""Whether the raw data has changed since it was cut, in a way that also holds in a clone that has pulled the clips.

A source's fingerprint comes from its files' sizes and times. The clips keep a record of it. A workspace that lacks
the raw data, or meets a plain copy of it for the first time, takes the fingerprint from that record.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_stamps, read_record, visible_folders, write_record
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.data import Source

RECORD = layout.REAL_CLIPS / "sources.json"
PENDING_RECORD = layout.STATE / "sources.json"  # what the next ingest will cut
SEEN = layout.STATE / "sources-seen.json"  # each source's local stamp, and the fingerprint that it stands for
UNREAD = (".bin", ".pcd")  # lidar and radar, which are most of a dataset's files
SAMPLED_FILES = 256
SAMPLED_BYTES = 1 << 20


def sources_fingerprint(sources: Mapping[str, Source], settings: str) -> str:
    """`settings` is a hash of all else that decides the clips."""
    record = read_record(RECORD)
    cut = record.get("sources", {})
    seen = read_record(SEEN)
    states = {}
    absent = []
    for name, source in sources.items():
        if files := _watched(source.root):
            states[name] = _state(name, source.root, files, cut.get(name, {}), seen)
        elif name in cut:
            states[name] = cut[name]
            absent.append(name)
        else:
            raise UserError(f"{_absence(name, source)}.")
    pending = {"settings": settings, "sources": states}
    for name in absent:
        # DVC would delete the clips before the stage found out that it cannot make them.
        if pending != record:
            raise UserError(
                f"{_absence(name, sources[name])}, and a change needs the sources cut again.\n"
                "Put the data there, undo the change, or keep the clips as they are with `dvc freeze ingest`."
            )
        say(f"{_absence(name, sources[name])}. The clips that were cut from it are used.")
    write_record(SEEN, seen)
    write_record(PENDING_RECORD, pending)
    return digest({name: state["fingerprint"] for name, state in states.items()})


def record_sources() -> None:
    """Called once the sources are cut."""
    write_record(RECORD, read_record(PENDING_RECORD))


def _absence(name: str, source: Source) -> str:
    return f"sources.{name}.root is {source.root}, which " + ("is empty" if source.root.exists() else "does not exist")


def _watched(root: Path) -> list[Path]:
    if root.is_file():  # a single video's poses lie beside it
        return [root, *sorted(root.parent.glob("*.txt"))]
    return [
        Path(folder, name) for folder, names in visible_folders(root) for name in names if not name.endswith(UNREAD)
    ]


def _state(name: str, root: Path, files: list[Path], cut: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
    folder = root if root.is_dir() else root.parent
    stamp = file_stamps(files, folder)
    if seen.get(name, {}).get("stamp") != stamp:
        state = {"fingerprint": stamp, "content": _sampled_content(files, folder), "files": len(files)}
        is_copy = name not in seen and state["content"] == cut.get("content")
        seen[name] = {"stamp": stamp, "state": cut if is_copy else state}
    if len(files) < cut.get("files", 0):
        say(f"sources.{name} had {cut['files']:,} files when it was cut, and has {len(files):,}. Is a disk missing?")
    return dict(seen[name]["state"])


def _sampled_content(files: list[Path], folder: Path) -> str:
    """A hash of every file's name and size, and of the start of some."""
    content = hashlib.sha256()
    step = -(-len(files) // SAMPLED_FILES)
    for index, path in enumerate(files):
        with suppress(OSError):  # ingesting names it
            content.update(os.fsencode(f"{str(path).removeprefix(str(folder))} {path.stat().st_size}\n"))
            if index % step == 0 and path.is_file():
                with path.open("rb") as file:
                    content.update(file.read(SAMPLED_BYTES))
    return content.hexdigest()[:16]
