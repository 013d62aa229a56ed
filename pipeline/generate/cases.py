"""A checkpoint's videos for a set of clips, from their first frames, cameras and descriptions."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from codrive.pipeline.clips.shards import Row, merge_sets
from codrive.pipeline.clips.suites import BENCHMARK, case_rows, filled_suites
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import resumable, tree_hashes
from codrive.pipeline.core.seeds import digest, random_stream
from codrive.pipeline.generate.generator import GenerationJob, Generator
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.devices import device_type, model_pool
from codrive.pipeline.runner.fingerprints import code_fingerprint
from codrive.pipeline.runner.units import run_units


def publish_method(parts: Iterable[Path], out: Path, cameras: bool) -> None:
    """Join a generator's cases into one set of clips, and note whether it was given the cameras."""
    merge_sets(parts, out)
    (out / layout.METHOD).write_text(json.dumps({"cameras": cameras}))


def _jobs(rows: list[Row]) -> dict[str, GenerationJob]:
    return {row["id"]: GenerationJob(row, None, stratum=0.5) for row in rows}


def _jobs_with_wrong_cameras(rows: list[Row]) -> dict[str, GenerationJob]:
    """In a shuffled circle of cases with the same rig, each borrows trajectories from the next."""
    circles = defaultdict(list)
    for index in random_stream("exchange").permutation(len(rows)):
        row = rows[index]
        circles[row["vehicles"], row["views"]].append(row)
    jobs = {}
    for circle in circles.values():
        for place, row in enumerate(circle):
            other = circle[(place + 1) % len(circle)] if len(circle) > 1 else None
            jobs[row["id"]] = GenerationJob(row, other, stratum=(place + 0.5) / len(circle))
    return {row["id"]: jobs[row["id"]] for row in rows}


@dataclass(frozen=True)
class Weights:
    model: Path
    denoiser: Path | None = None  # a training stage's checkpoint, to use in place of the model's own

    @cached_property
    def hashes(self) -> object:
        return tree_hashes(self.model), self.denoiser and tree_hashes(self.denoiser)

    @property
    def uses_cameras(self) -> bool:
        config = json.loads(((self.denoiser or self.model / "transformer") / "config.json").read_text())
        return bool(config["geometry"] != "none" or config["reprojection"])


def _generate(
    clips: Path, jobs: dict[str, GenerationJob], weights: Weights, params: Params, store: Path, code: str
) -> dict[str, Path]:
    """Each case's folder, which holds a set of clips for each method."""
    settings = params.generate, params.train.recipe.shift, params.clips.crf
    generator = partial(
        Generator,
        weights.model.absolute(),
        weights.denoiser and weights.denoiser.absolute(),
        clips.absolute(),
        *settings,
        device_type(params.runtime),
    )
    key = digest(code, settings, weights.hashes)
    return run_units(
        f"Generating {clips} with {weights.model}", jobs, generator, store, key, model_pool(params.runtime)
    )


def _publish(folders: dict[str, Path], weights: Weights, out: Path) -> None:
    any_case = next(iter(folders.values()))
    for method in (path.name for path in any_case.iterdir() if path.is_dir()):
        having = [folder / method for folder in folders.values() if (folder / method).exists()]
        if len(having) == len(folders):  # a clip without poses has no reprojection
            publish_method(having, out / method, weights.uses_cameras)
    files = {name: folder / "losses.json" for name, folder in folders.items()}
    losses = {name: json.loads(path.read_text()) for name, path in files.items() if path.exists()}
    (out / "losses.json").write_text(json.dumps(losses, indent=1))


def generate_suites(params: Params, store: Path, code: str) -> None:
    """The workspace's model on all its cases, and as `before` the model that it was fine-tuned from."""
    trained = Weights(layout.MODEL)
    start = params.model.start and Weights(params.model.start)
    for suite in filled_suites():
        rows = suite.rows()
        jobs = _jobs_with_wrong_cameras(rows) if suite == BENCHMARK else _jobs(rows)
        _publish(_generate(suite.clips, jobs, trained, params, store / suite.name, code), trained, suite.generated)
        if start:
            folders = _generate(suite.clips, _jobs(rows), start, params, store / f"{suite.name}-before", code)
            parts = (folder / "codrive" for folder in folders.values())
            publish_method(parts, suite.generated / "before", start.uses_cameras)


def generate_folder(clips: Path, model: Path, denoiser: Path | None, params: Params, out: Path) -> None:
    for folder, marker in ((model, "model_index.json"), (denoiser, "config.json")):
        if folder and not (folder / marker).exists():
            raise UserError(f"{folder} is not a model: it has no {marker}.")
    if denoiser and (denoiser / layout.ADAPTERS).exists():
        raise UserError(f"{denoiser} holds only adapters. Merge them with `codrive export`, and give that as --model.")
    weights = Weights(model, denoiser)
    rows = case_rows(clips)
    jobs = _jobs_with_wrong_cameras(rows) if rows[0]["posed"] else _jobs(rows)
    with resumable(out) as store:
        _publish(_generate(clips, jobs, weights, params, store, code_fingerprint("generate")), weights, out)
