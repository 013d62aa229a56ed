"""Generates every case with the trained model, or the benchmark's with the baselines."""

import json

from codrive.pipeline.core import layout
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    # The libraries are imported late: torch takes seconds to load, and often there are no baselines.
    params = context.params
    if context.item != "baselines":
        from codrive.pipeline.generate.cases import generate_suites

        generate_suites(params, context.state, context.code)
        return

    layout.BASELINES.mkdir(parents=True, exist_ok=True)
    (layout.BASELINES / "names.json").write_text(json.dumps(list(params.baselines)))  # DVC warns of empty outputs
    if params.baselines:
        from codrive.pipeline.generate.baselines import generate_baselines

        generate_baselines(layout.BENCHMARK, params, layout.BASELINES, context.state, context.code)
