"""Generates every benchmark case, with the trained model or with the baselines."""

import json
from functools import partial

from codrive.pipeline.clips.shards import posed_rows
from codrive.pipeline.core import layout
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.runner.units import run_units


def run(context: Context) -> None:
    params = context.params
    if context.item == "baselines":
        layout.BASELINES.mkdir(parents=True, exist_ok=True)
        (layout.BASELINES / "names.json").write_text(json.dumps(list(params.baselines)))  # DVC warns of empty outputs
        if not params.baselines:
            return
    # Imported here: torch takes seconds to load, and often there are no baselines.
    from codrive.pipeline.generate.baselines import BaselineGenerator
    from codrive.pipeline.generate.cases import generate_cases, publish_method
    from codrive.pipeline.runner.devices import device_type, model_pool

    if context.item != "baselines":
        generate_cases(layout.BENCHMARK, layout.MODEL, None, params, layout.GENERATED, context.state, context.code)
        return
    rows, shared = {row["id"]: row for row in posed_rows(layout.BENCHMARK)}, (params.generate.seed, params.clips.crf)
    for name, baseline in params.baselines.items():
        generator = partial(
            BaselineGenerator, baseline, layout.BENCHMARK.absolute(), *shared, device_type(params.runtime)
        )
        key = digest(context.code, baseline, shared)
        folders = run_units(
            f"Generating with {name}", rows, generator, context.state / name, key, model_pool(params.runtime)
        )
        publish_method(folders.values(), layout.BASELINES / name, baseline.camera_argument is not None)
