"""Sets of clips at any depth: a workspace's data/clips, what `codrive ingest` wrote, or a collection."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from codrive.pipeline.clips.shards import MANIFEST, Row, rows_by_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.core.progress import say
from codrive.pipeline.ingest.scenes import RecordedScene, StoredClips
from codrive.pipeline.params.data import ClipSize, Source, Split
from codrive.pipeline.runner.stores import DONE

NEVER_TRAINED_ON = ("benchmark", "long")  # sets of simulated clips, which carry no split of their own


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    root = source.root
    files = visible_files(root)
    sets = [path.parent for path in files if path.name == MANIFEST]
    if not sets:
        raise UserError(f"{root} holds no clips: there is no {MANIFEST} in or below it.")
    finished = {path.with_suffix("") for path in files if path.suffix == DONE}
    collections = {entry.parent for entry in finished}
    for folder in sets:
        if folder.parent in collections and folder not in finished:
            say(f"{folder} is passed over: its collection was stopped before it was complete.")
        else:
            yield from _shards(folder, root)


def _shards(folder: Path, root: Path) -> Iterator[RecordedScene]:
    for shard, rows in rows_by_shard(folder).items():
        splits: dict[Split, list[Row]] = defaultdict(list)
        for row in rows:
            splits["test" if row["source"] in NEVER_TRAINED_ON else row["split"]].append(row)
        for part, (split, own) in enumerate(splits.items()):
            yield RecordedScene(
                name=(folder / shard).relative_to(root).as_posix(),
                stamp=f"{own[0]['shard_hash']} {file_stamps([folder / shard], root)}",
                open=partial(StoredClips, folder, own),
                split=split,
                part=part,
            )
