"""`codrive ingest`: one source into a folder of the user's choice."""

from collections.abc import Sequence
from pathlib import Path

from codrive.pipeline.cli.overrides import USED_KEYS, refuse_unused
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import resumable
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.params.data import KINDS, Source
from codrive.pipeline.params.files import command_params
from codrive.pipeline.runner.fingerprints import code_fingerprint


def ingest_folder(kind: str, root: Path, out: Path, overrides: Sequence[str]) -> int:
    """The source's own options, such as its stride, are overridden as `sources.KIND.stride`."""
    if kind not in KINDS:
        raise UserError(f"there is no source '{kind}'. Sources: {', '.join(KINDS)}.")
    params = command_params([f"sources.{kind}.root=.", *overrides])
    options = [f"sources.{kind}.{name}" for name in Source.model_fields if name not in ("kind", "root")]
    refuse_unused("ingest", overrides, [*USED_KEYS["ingest"], *options])
    source = params.sources[kind].model_copy(update={"root": root})
    with resumable(out) as store:
        return ingest({kind: source}, params.clips, out, store, code_fingerprint("ingest"), params.runtime.workers)
