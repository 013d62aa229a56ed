"""Linking, locking, listing and hashing files."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.seeds import digest

RESUME = ".codrive-resume"  # in a command's output folder, until it has finished
SYSTEM_FOLDERS = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}  # at the top of a disk, and unreadable
LIBRARY_STAMPS = {"_diffusers_version", "transformers_version", "_name_or_path", "name_or_path"}


def link(source: Path | str, target: Path | str) -> None:
    """Hard-link, so that the resume store, the output and DVC's cache share one copy."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)  # writing through an old link would change the cache
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy2(source, target)


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`. A kill leaves the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    yield partial
    partial.replace(path)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def require_empty(folder: Path) -> None:
    """Commands never write over, or among, a user's own files."""
    if folder.exists() and any(path.name != RESUME for path in folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose a new folder.")


@contextmanager
def locked(lock: Path, wait: float, refusal: str) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=wait)
    except Timeout as error:
        raise UserError(refusal) from error
    with held:
        yield


@contextmanager
def resumable(out: Path) -> Iterator[Path]:
    """A store within a command's output folder, for one command at a time. It stays if the command is stopped."""
    require_empty(out)
    with locked(out / RESUME / "lock", 0, f"another command is writing to {out}."):
        yield out / RESUME / "units"
        shutil.rmtree(out / RESUME)


def require_within(path: Path, megabytes: int, refusal: type[Exception] = BadRecording) -> None:
    if path.stat().st_size > megabytes * 10**6:
        raise refusal(f"{path} is larger than the limit of {megabytes} MB")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def tree_hashes(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): file_hash(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }


def model_hashes(folder: Path) -> dict[str, str]:
    """As `tree_hashes`, without the versions and paths that diffusers and transformers write into configurations."""
    hashes = tree_hashes(folder)
    for name in hashes:
        if name.endswith(("config.json", "model_index.json")):
            config = json.loads((folder / name).read_bytes(), object_hook=_without_library_stamps)
            hashes[name] = digest(config)
    return hashes


def _without_library_stamps(config: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in config.items() if key not in LIBRARY_STAMPS}


def printable(text: str) -> str:
    """Text that may hold a file's name, with bytes that are not UTF-8 written as escapes."""
    return os.fsencode(text).decode(errors="backslashreplace")


def visible_folders(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder below `root` and its files, through links too, but not hidden ones such as macOS's `._` copies.

    A folder that cannot be entered is an error, since there is no telling how much of the data it holds.
    """
    visited = set()
    waiting = [str(root)] if root.is_dir() else []
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        entries = _visible_entries(folder)
        yield folder, [entry.name for entry in entries if not entry.is_dir()]
        waiting += [entry.path for entry in reversed(entries) if entry.is_dir()]


def _visible_entries(folder: str) -> list[os.DirEntry[str]]:
    way_out = "or put a dot before its name to leave it out."
    try:
        with os.scandir(folder) as listing:
            entries = [
                entry for entry in listing if not entry.name.startswith(".") and entry.name not in SYSTEM_FOLDERS
            ]
    except OSError as error:
        raise UserError(f"{folder} cannot be read: {error.strerror}.\nMend that, {way_out}") from error
    for path in (Path(entry) for entry in entries if entry.is_symlink()):
        # A link to a single file is left to its reader, which counts it as missing.
        if not path.exists() and not re.fullmatch(r"\.[A-Za-z]\w{1,7}", path.suffix):
            raise UserError(f"{path} is a link to {path.readlink()}, which is not there.\nMount it, {way_out}")
    return sorted(entries, key=lambda entry: entry.name)


def visible_files(root: Path) -> list[Path]:
    return [Path(folder, name) for folder, names in visible_folders(root) for name in names]


def file_stamps(files: Iterable[Path], root: Path) -> str:
    """Changes when a file does, or becomes readable, without reading any: raw data runs to terabytes."""
    stamps = hashlib.sha256()
    for path in files:
        try:
            status = path.stat()
        except OSError:  # it counts once it is there
            continue
        name = str(path).removeprefix(str(root))
        stamps.update(os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns} {os.access(path, os.R_OK)}\n"))
    return stamps.hexdigest()[:16]


def folder_stamp(folder: Path) -> str:
    return file_stamps(visible_files(folder), folder)


def read_record(path: Path) -> dict[str, Any]:
    """One of our own JSON files that only saves work, so that a missing or damaged one counts as empty."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return record


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(record))
