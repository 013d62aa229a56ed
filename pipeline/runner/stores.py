"""Where finished units are kept. In both kinds of store a unit is there whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.core.seals import is_intact, seal

DONE = ".done"
PROBE = "codrive.txt"


def open_storage(url: str) -> tuple[Any, str]:
    """A pyarrow file system for a path or an object store's URL, and the folder within it."""
    from pyarrow import ArrowInvalid, fs

    try:
        system, root = fs.FileSystem.from_uri(url if "://" in url else Path(url).expanduser().absolute())
    except ArrowInvalid as error:
        raise UserError(f"the shared storage cannot be opened: {error}") from error
    return system, root.rstrip("/")


def _read_marker(system: Any, path: str) -> dict[str, str]:
    """The hashes of an entry's files, or none if the marker was cut short."""
    with system.open_input_stream(path) as marker:
        try:
            hashes: dict[str, str] = json.loads(marker.read())
        except ValueError:
            return {}
    return hashes


class Store(Protocol):
    def entries(self) -> set[str]: ...

    def publishing(self, entry: str) -> AbstractContextManager[Path]:
        """An empty folder, which becomes the entry unless the block raises."""


@dataclass(frozen=True)
class LocalStore:
    """A private folder, from which results are linked into a stage's outputs."""

    root: Path

    def entries(self) -> set[str]:
        self.root.mkdir(parents=True, exist_ok=True)
        for entry in self.root.glob("[!.]*"):
            if not is_intact(entry):
                shutil.rmtree(entry)  # cut short, half deleted, or edited through its link in an output
        return {path.name for path in self.root.iterdir()}

    @contextmanager
    def publishing(self, entry: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root, prefix=".partial-") as scratch:
            result = Path(scratch, "result")
            result.mkdir()
            yield result
            seal(result)
            for path in filter(Path.is_file, result.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            if not (self.root / entry).exists():  # else an earlier attempt died just after publishing
                result.rename(self.root / entry)

    def keep_only(self, entries: set[str]) -> None:
        for path in self.root.iterdir():
            if path.name not in entries:
                shutil.rmtree(path)


@dataclass(frozen=True)
class SharedStore:
    """The user's folder or object store, from which nothing is ever deleted.

    Object stores cannot rename, so an entry counts while its marker, written last, and all its files are there.
    """

    url: str

    def entries(self) -> set[str]:
        from pyarrow import fs

        system, root = open_storage(self.url)
        found = system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
        files = {info.path.removeprefix(f"{root}/") for info in found if info.is_file}
        marked = [name.removesuffix(DONE) for name in files if name.endswith(DONE) and "/" not in name]

        def is_whole(entry: str) -> bool:
            hashes = _read_marker(system, f"{root}/{entry}{DONE}")
            return bool(hashes) and all(f"{entry}/{name}" in files for name in hashes)

        with ThreadPoolExecutor(32) as pool:
            return set(compress(marked, pool.map(is_whole, marked)))

    def require_writable(self) -> None:
        """So that a wrong bucket or key is found before the first unit is made."""
        try:
            system, root = open_storage(self.url)
            system.create_dir(root)
            with system.open_output_stream(f"{root}/{PROBE}") as probe:
                probe.write(b"Each folder here is a set of clips. It is complete once its .done file is beside it.\n")
        except OSError as error:
            raise UserError(f"{self.url} cannot be written to: {error}\nCheck its name, and your keys.") from error

    @contextmanager
    def publishing(self, entry: str) -> Iterator[Path]:
        system, root = open_storage(self.url)
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            hashes = tree_hashes(Path(scratch))
            system.create_dir(f"{root}/{entry}")
            for name in hashes:
                with (
                    Path(scratch, name).open("rb") as file,
                    system.open_output_stream(f"{root}/{entry}/{name}") as target,
                ):
                    shutil.copyfileobj(file, target)
            with system.open_output_stream(f"{root}/{entry}{DONE}") as marker:
                marker.write(json.dumps(hashes).encode())

    def fetch(self, entry: str, folder: Path) -> None:
        system, root = open_storage(self.url)
        hashes = _read_marker(system, f"{root}/{entry}{DONE}")
        for name in hashes:
            with (
                system.open_input_stream(f"{root}/{entry}/{name}") as source,
                (folder / Path(name).name).open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
        if tree_hashes(folder) != hashes:
            raise UserError(f"{root}/{entry} is damaged. Delete {entry}{DONE} beside it and collect again.")
