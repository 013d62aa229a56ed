"""Files that parameters name and DVC does not track: local models, and whatever git ignores."""

from collections.abc import Iterator
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import file_hash, file_stamps, read_record, visible_files, write_record
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.paths import local_paths
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.graph import declared_keys

HASHES = layout.STATE / "model-hashes"
NOT_MODELS = ("runtime", "sources", "simulate", "train")  # these have fingerprints of their own, or need none
EXPERIMENTS = (".dvc", "tmp", "exps")  # where `dvc exp run --temp` and `--queue` put their copy of the workspace


def content_hash(path: Path) -> str:
    """Of a model's file or folder. It is read again only when a file's size or time has changed."""
    if not path.exists():
        return "absent"  # the stage that reads it says so
    files = visible_files(path) if path.is_dir() else [path]
    stamp = file_stamps(files, path)
    memory = HASHES / digest(str(path.absolute()))
    known = read_record(memory)
    if stamp not in known:
        known = {stamp: digest({str(file.relative_to(path)): file_hash(file) for file in files if file.exists()})}
        write_record(memory, known)
    return str(known[stamp])


def local_models(params: Params, command: str, item: str | None = None) -> list[str]:
    """The hashes of the files and folders that a stage's parameters name, or those of all stages with its command."""
    declared = tuple(f"{key}." for key in declared_keys(command, item))
    return [
        content_hash(path)
        for key, path in local_paths(params)
        if key[0] not in NOT_MODELS and "".join(f"{name}." for name in key).startswith(declared)
    ]


def link_ignored_inputs(params: Params) -> None:
    """An experiment's copy of the workspace has only what git and DVC track, so it borrows the other inputs."""
    for original in _original_workspaces():
        for _, path in local_paths(params, base=original):
            is_output = path.is_relative_to(layout.CHECKPOINTS)
            if not (is_output or path.exists()) and (original / path).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(original / path)


def _original_workspaces() -> Iterator[Path]:
    for folder in Path.cwd().parents:
        if folder.parts[-len(EXPERIMENTS) :] == EXPERIMENTS:
            yield folder.parents[len(EXPERIMENTS) - 1]
