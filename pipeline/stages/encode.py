"""Encodes the simulated training clips, or the real ones."""

from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from codrive.pipeline.clips.shards import merge_sets, rows_by_shard
from codrive.pipeline.core import layout
from codrive.pipeline.core.files import model_hashes
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.root import REAL, SIMULATED
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.runner.units import run_units


def run(context: Context) -> None:
    captions = {}
    if context.item == REAL:
        clips = layout.REAL_CLIPS
        shards = rows_by_shard(layout.REAL_CLIPS)
        captions = {row["id"]: row["caption"] for row in pq.read_table(layout.CAPTIONS).to_pylist()}
    else:
        clips = layout.SIMULATED_CLIPS
        shards = {
            name: [row | {"shard": f"{source}/{name}"} for row in rows]
            for source in SIMULATED
            for name, rows in rows_by_shard(clips / source).items()
        }
    cache = context.params.cache
    cached = {"all": (True, False), "posed": (True,), "none": ()}[cache.clips]
    shards = {name: rows for name, rows in shards.items() if rows[0]["posed"] in cached}  # a scene has poses or not
    for rows in shards.values():
        for row in rows:
            row["description"] = row["description"] or captions[row["id"]]

    folders: dict[str, Path] = {}
    if shards:
        # Imported here: torch takes seconds to load, and often there are no real clips.
        from codrive.pipeline.model_io.encoder import Encoder
        from codrive.pipeline.runner.devices import device_type, model_pool

        runtime = context.params.runtime
        device = device_type(runtime)
        encoder = partial(Encoder, layout.ENCODERS.absolute(), clips.absolute(), cache.sizes, device)
        key = digest(context.code, cache.sizes, model_hashes(layout.ENCODERS))
        folders = run_units("Encoding shards", shards, encoder, context.state, key, model_pool(runtime))
    merge_sets(folders.values(), layout.LATENTS / context.item)
