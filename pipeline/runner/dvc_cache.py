"""Keeps an output that was edited in place from becoming the result.

Outputs are hard links into DVC's cache, so such an edit changes the cache too, and DVC trusts its cache unread.
"""

from pathlib import Path

from codrive.pipeline.core.progress import say


def drop_edited_objects(last_check: Path) -> None:
    """DVC then runs the stage again. `last_check` is a file whose time says when this was last done."""
    from dvc.config import Config

    since = last_check.stat().st_mtime_ns if last_check.exists() else 0
    this_check = last_check.with_suffix(".started")
    this_check.touch()
    cache = Path(Config(".dvc")["cache"].get("dir", ".dvc/cache"))
    if suspects := [path for path in cache.glob("files/md5/*/[!.]*") if path.stat().st_ctime_ns >= since]:
        _drop_those_changed(suspects)
    this_check.replace(last_check)


def _drop_those_changed(objects: list[Path]) -> None:
    from dvc.repo import Repo
    from dvc_data.hashfile.db import HashFileDB
    from dvc_objects.errors import ObjectFormatError

    dropped = 0
    with Repo(".") as repo:
        for path in objects:
            try:
                # The base class's check, because the local cache's own passes any read-only file. DVC remembers
                # hashes by size and time, so this reads only files that have changed.
                HashFileDB.check(repo.cache.local, path.parent.name + path.name)
            except ObjectFormatError:
                dropped += 1
    if dropped:
        say(f"{dropped} output file(s) were edited in place. They will be made again, unless `dvc pull` restores them.")
