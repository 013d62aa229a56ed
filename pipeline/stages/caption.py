"""Captions go into a table of their own, so a new prompt rewrites no video."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from codrive.pipeline.caption.captioner import RESULT, Captioner, CaptionModel
from codrive.pipeline.caption.supplied import supplied_captions
from codrive.pipeline.clips.shards import PLACE, Row, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import read_record, write_record
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.paths import local_paths
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.fingerprints import code_fingerprint
from codrive.pipeline.runner.inputs import content_hash
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.runner.units import WorkerPool, run_units

SCHEMA = pa.schema({"id": pa.string(), "caption": pa.string(), "failure": pa.string()})
ROUNDS = 16  # of requests in a unit: enough to keep a server busy, and little to lose


def run(context: Context) -> None:
    clips = read_manifest(layout.REAL_CLIPS).filter(pc.field("description").is_null())
    rows = clips.select(["id", "source", "scene", *PLACE]).to_pylist()
    results = []
    if rows:
        settings = context.params.caption
        supplied = supplied_captions(settings.file, rows) if settings.file else {}
        asked = [row for row in rows if row["id"] not in supplied and settings.backend != "none"]
        made = {row["id"]: row for row in caption_clips(asked, layout.REAL_CLIPS, context.params, context.state)}
        results = [made.get(row["id"]) or {"id": row["id"], "caption": supplied.get(row["id"], "")} for row in rows]
    pq.write_table(pa.Table.from_pylist(results, SCHEMA), layout.CAPTIONS)


def caption_clips(rows: list[Row], clips: Path, params: Params, state: Path) -> list[Row]:
    """Only clips that this model has not yet described under this prompt are asked about."""
    settings = params.caption
    names = {row["id"]: f"{row['id']} {row['shard_hash']}" for row in rows}
    # Not the stage's own fingerprint, which also covers caption.file.
    weights = [content_hash(path) for key, path in local_paths(settings) if key == ("model",)]
    key = digest(
        code_fingerprint("caption"), settings.model_copy(update={"max_failed_share": 0, "file": None}), weights
    )
    cache = state / f"{key}.json"
    failures = {}
    known = read_record(cache)
    if wanted := [row for row in rows if names[row["id"]] not in known]:
        load, pool, requests = _backend(params, state.absolute())
        starts = range(0, len(wanted), ROUNDS * requests)
        units = {wanted[start]["id"]: wanted[start : start + starts.step] for start in starts}
        captioner = partial(Captioner, load, settings, clips.absolute())
        for folder in run_units("Captioning batches", units, captioner, state / "batches", key, pool).values():
            for id, (caption, failure) in json.loads((folder / RESULT).read_text()).items():
                if failure:
                    failures[id] = failure
                else:
                    known[names[id]] = caption
        write_record(cache, known)
        shutil.rmtree(state / "batches")
    if failures:
        counts = ", ".join(f"{count} {failure}" for failure, count in Counter(failures.values()).items())
        summary = f"{len(failures)} of {len(rows)} clips got no caption ({counts}), such as {min(failures)}."
        if len(failures) > settings.max_failed_share * len(rows):
            raise UserError(f"{summary}\nChange caption.prompt or .max_tokens, or raise caption.max_failed_share.")
        say(f"{summary} They train with an empty prompt.")
    return [{"id": id, "caption": known.get(name, ""), "failure": failures.get(id)} for id, name in names.items()]


def _backend(params: Params, logs: Path) -> tuple[Callable[[], CaptionModel], WorkerPool, int]:
    # Imported here: torch takes seconds to load, and often there is nothing to caption.
    runtime = params.runtime
    vllm = params.runtime.vllm
    if params.caption.backend == "local":
        from codrive.pipeline.caption.local import BATCH, LocalModel
        from codrive.pipeline.runner.devices import device_type, model_pool

        return partial(LocalModel, params.caption, device_type(runtime)), model_pool(runtime), BATCH
    from codrive.pipeline.caption.remote import RemoteModel

    load = partial(
        RemoteModel, params.caption, vllm.model_copy(update={"environment": vllm.environment.absolute()}), logs
    )
    if vllm.urls:
        return load, WorkerPool(runtime.workers and max(runtime.workers, len(vllm.urls))), vllm.requests
    from codrive.pipeline.runner.devices import device_type

    gpus = vllm.gpus_per_server if device_type(runtime) == "cuda" else 0
    return load, WorkerPool(max(runtime.model_workers // vllm.gpus_per_server, 1), gpus), vllm.requests
