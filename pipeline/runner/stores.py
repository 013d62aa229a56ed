"""Where finished units are kept. In both kinds of store a unit is there whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes

DONE = ".done"
SIZES = ".sizes"


def _sizes(entry: Path) -> bytes:
    files = (path for path in sorted(entry.rglob("*")) if path.is_file() and path.name != SIZES)
    return json.dumps({str(path.relative_to(entry)): path.stat().st_size for path in files}).encode()


def open_storage(url: str) -> tuple[Any, str]:
    """A pyarrow file system for a path or an object store's URL, and the folder within it."""
    from pyarrow import ArrowInvalid, fs

    try:
        system, root = fs.FileSystem.from_uri(url if "://" in url else Path(url).expanduser().absolute())
    except ArrowInvalid as error:
        raise UserError(f"the shared storage cannot be opened: {error}") from error
    return system, root.rstrip("/")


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
            if not (entry / SIZES).exists() or (entry / SIZES).read_bytes() != _sizes(entry):
                shutil.rmtree(entry)  # cut short, or half deleted
        return {path.name for path in self.root.iterdir()}

    @contextmanager
    def publishing(self, entry: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root, prefix=".partial-") as scratch:
            result = Path(scratch, "result")
            result.mkdir()
            yield result
            (result / SIZES).write_bytes(_sizes(result))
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

    Object stores cannot rename, so an entry counts once its marker, written last, is there.
    """

    url: str

    def entries(self) -> set[str]:
        from pyarrow import fs

        system, root = open_storage(self.url)
        found = system.get_file_info(fs.FileSelector(root, allow_not_found=True))
        return {info.base_name.removesuffix(DONE) for info in found if info.base_name.endswith(DONE) and info.size}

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
        with system.open_input_stream(f"{root}/{entry}{DONE}") as marker:
            hashes = json.loads(marker.read())
        for name in hashes:
            with (
                system.open_input_stream(f"{root}/{entry}/{name}") as source,
                (folder / Path(name).name).open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
        if tree_hashes(folder) != hashes:
            raise UserError(f"{root}/{entry} is damaged. Delete {entry}{DONE} beside it and collect again.")
