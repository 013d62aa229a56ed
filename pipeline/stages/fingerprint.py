"""Runs every time, and writes one small file per stage's code, one for the maps and one for the raw sources."""

from collections.abc import Iterator
from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_hash, file_stamps, visible_folders
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.runner.fingerprints import code_fingerprint, defaults_fingerprint
from codrive.pipeline.runner.graph import require_current_graph
from codrive.pipeline.runner.stage import Context, stage_names
from codrive.pipeline.train.estimate import require_gpus

CROWDED = 10_000  # frames in one folder
FRAMES = (".jpg", ".png", ".bin", ".pcd", ".gz")


def _watched(root: Path) -> Iterator[Path]:
    """Datasets have millions of frames, so a crowded folder stands for its own: it changes when one comes or goes."""
    for folder, names in visible_folders(root):
        others = [name for name in names if not name.endswith(FRAMES)]
        if crowded := len(names) - len(others) > CROWDED:
            yield Path(folder)
        yield from (Path(folder, name) for name in sorted(others if crowded else names))


def run(context: Context) -> None:
    require_current_graph()
    if context.params.model.pretrained:  # as the first stage, it stops a long run that could not finish
        require_gpus(context.params)
    layout.FINGERPRINTS.mkdir(parents=True, exist_ok=True)
    for stage in stage_names():
        (layout.FINGERPRINTS / stage).write_text(digest(code_fingerprint(stage), defaults_fingerprint(stage)))
    maps = [Path(town) for cases in context.params.simulate.sets.values() for town in cases.map_files]
    (layout.FINGERPRINTS / "maps").write_text(digest([file_hash(path) for path in maps]))
    stamps = {}
    for name, source in context.params.sources.items():
        if not source.root.exists():
            raise UserError(f"sources.{name}.root is {source.root}, which does not exist.")
        folder = source.root if source.root.is_dir() else source.root.parent
        # A single video's poses lie beside it.
        files = _watched(source.root) if source.root.is_dir() else [source.root, *sorted(folder.glob("*.txt"))]
        stamps[name] = file_stamps(files, folder)
    (layout.FINGERPRINTS / "sources").write_text(digest(stamps))
