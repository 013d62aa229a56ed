"""Ingests exactly the sources that params.yaml names, so a removed one leaves nothing behind."""

from codrive.pipeline.core import layout
from codrive.pipeline.ingest.sources import ingest
from codrive.pipeline.ingest.stamps import record_sources
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    params = context.params
    ingest(params.sources, params.clips, layout.REAL_CLIPS, context.state, context.code, params.runtime.workers)
    record_sources()
