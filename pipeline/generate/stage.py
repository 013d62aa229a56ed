"""Generates every benchmark case from its first frames, cameras and description."""

import json
from functools import partial

from codrive.pipeline import layout
from codrive.pipeline.clips.shards import merge_sets, read_manifest
from codrive.pipeline.devices import device_type, model_crew
from codrive.pipeline.files import tree_hashes
from codrive.pipeline.generate.generator import Case, Generator
from codrive.pipeline.seeds import digest, random_stream
from codrive.pipeline.stages import Context
from codrive.pipeline.units import run_units


def run(context: Context) -> None:
    params = context.params
    rows = read_manifest(layout.BENCHMARK).to_pylist()
    # In a shuffled circle each case borrows from the next, so none gets its own trajectories.
    circle = [rows[index] for index in random_stream("exchange").permutation(len(rows))]
    cases = {
        row["id"]: Case(row, circle[(place + 1) % len(rows)], (place + 0.5) / len(rows))
        for place, row in enumerate(circle)
    }
    cases = dict(sorted(cases.items()))

    device = device_type(params.runtime)
    settings = params.generate, params.train.recipe.shift, params.clips.crf
    generator = partial(Generator, layout.MODEL.absolute(), layout.BENCHMARK.absolute(), *settings, device)
    key = digest(context.code, settings, tree_hashes(layout.MODEL))
    folders = run_units("Generating cases", cases, generator, context.state, key, model_crew(params.runtime))
    for method in (path.name for path in folders[rows[0]["id"]].iterdir() if path.is_dir()):
        merge_sets([folder / method for folder in folders.values()], layout.GENERATED / method)
    losses = {name: json.loads((folder / "losses.json").read_text()) for name, folder in folders.items()}
    (layout.GENERATED / "losses.json").write_text(json.dumps(losses, indent=1))
