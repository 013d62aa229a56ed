"""A record of a finished folder's content. Its files are linked into outputs, where a user may edit them in place."""

from pathlib import Path

from codrive.pipeline.core.files import file_hash, read_record, write_record

SEAL = ".seal"


def _files(folder: Path) -> dict[str, Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and SEAL not in path.name)
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def seal(folder: Path) -> None:
    files = {name: {"stamp": _stamp(path), "hash": file_hash(path)} for name, path in _files(folder).items()}
    write_record(folder / SEAL, {"files": files})


def is_intact(folder: Path) -> bool:
    """Whether the folder holds what it did when it was sealed. Only files whose time has changed are read."""
    sealed = read_record(folder / SEAL).get("files")
    files = _files(folder)
    if sealed is None or sealed.keys() != files.keys():
        return False
    touched = [name for name, path in files.items() if _stamp(path) != sealed[name]["stamp"]]
    for name in touched:
        if file_hash(files[name]) != sealed[name]["hash"]:
            return False
        sealed[name]["stamp"] = _stamp(files[name])
    if touched:
        write_record(folder / SEAL, {"files": sealed})
    return True
