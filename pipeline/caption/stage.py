"""Captions go into a table of their own, so a new prompt rewrites no video."""

import json
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from codrive.pipeline import layout
from codrive.pipeline.clips.shards import rows_by_shard
from codrive.pipeline.seeds import digest
from codrive.pipeline.stages import Context
from codrive.pipeline.units import run_units


def run(context: Context) -> None:
    params = context.params
    shards = {
        name: [row for row in rows if not row["description"]] for name, rows in rows_by_shard(layout.REAL_CLIPS).items()
    }
    captions: dict[str, str] = {}
    if wanted := {name: rows for name, rows in shards.items() if rows}:
        # Imported here: torch takes seconds to load, and often there is nothing to caption.
        from codrive.pipeline.caption.local import Captioner
        from codrive.pipeline.devices import device_type, model_crew

        device = device_type(params.runtime)
        captioner = partial(Captioner, params.caption, layout.REAL_CLIPS.absolute(), device)
        key = digest(context.code, params.caption)
        folders = run_units("Captioning shards", wanted, captioner, context.state, key, model_crew(params.runtime))
        for folder in folders.values():
            captions |= json.loads((folder / "captions.json").read_text())
    schema = pa.schema({"id": pa.string(), "caption": pa.string()})
    pq.write_table(pa.table([list(captions), list(captions.values())], schema=schema), layout.CAPTIONS)
