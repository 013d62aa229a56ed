"""Linking, locking, listing and hashing files."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from codrive.pipeline.core.errors import BadRecording, UserError

RESUME = ".codrive-resume"  # in a command's output folder, until it has finished


def link(source: Path | str, target: Path | str) -> None:
    """Hard-link, so that the resume store, the output and DVC's cache share one copy."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)  # writing through an old link would change the cache
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, target)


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


def visible_folders(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder below `root` and its files, through links too, but not hidden ones such as macOS's `._` copies."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield folder, [name for name in names if not name.startswith(".")]


def visible_files(root: Path) -> list[Path]:
    return [Path(folder, name) for folder, names in visible_folders(root) for name in sorted(names)]


def file_stamps(files: Iterable[Path], root: Path) -> str:
    """Changes when a file does, without reading any: raw data runs to terabytes."""
    stamps = hashlib.sha256()
    for path in files:
        try:
            status = path.stat()
        except OSError:  # it counts once it is there
            continue
        stamps.update(os.fsencode(f"{str(path).removeprefix(str(root))} {status.st_size} {status.st_mtime_ns}\n"))
    return stamps.hexdigest()[:16]
