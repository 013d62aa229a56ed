"""`codrive clean`: the resume state and caches that stages keep beside their outputs."""

import shutil
from collections.abc import Sequence

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.runner.stage import locked_state


def clean_state(names: Sequence[str]) -> None:
    folders = {path.name: path for path in sorted(layout.STATE.glob("[!.]*/"))}
    if unknown := set(names) - {"all", *folders}:
        raise UserError(f"there is no state called '{min(unknown)}'. There is: {', '.join(folders) or 'none'}.")
    for name, folder in folders.items():
        files = [path.stat() for path in folder.rglob("*") if path.is_file()]
        own = sum(status.st_size for status in files if status.st_nlink == 1) / 1e6
        if not names and files:
            shared = sum(status.st_size for status in files) / 1e6 - own
            print(f"{name:22}{own:12,.1f} MB, and {shared:,.1f} MB shared with outputs")
        elif name in names or "all" in names:
            with locked_state(folder, wait=0):
                # Renamed first, so that a kill cannot leave half an entry that looks whole.
                trash = folder.with_name(f".{name}")
                shutil.rmtree(trash, ignore_errors=True)
                shutil.rmtree(folder.rename(trash))
            print(f"{name}: {own:,.1f} MB freed")
