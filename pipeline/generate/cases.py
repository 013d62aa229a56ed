"""A checkpoint's videos for a set of posed clips, from their first frames, cameras and descriptions."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from codrive.pipeline.clips.shards import Row, merge_sets, posed_rows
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


def generate_cases(
    clips: Path, model: Path, denoiser: Path | None, params: Params, out: Path, store: Path, code: str
) -> None:
    """`denoiser` is a training stage's checkpoint, to use in place of the model's own."""
    settings = params.generate, params.train.recipe.shift, params.clips.crf
    generator = partial(
        Generator,
        model.absolute(),
        denoiser and denoiser.absolute(),
        clips.absolute(),
        *settings,
        device_type(params.runtime),
    )
    key = digest(code, settings, tree_hashes(model), denoiser and tree_hashes(denoiser))
    folders = run_units("Generating cases", _jobs(posed_rows(clips)), generator, store, key, model_pool(params.runtime))

    config = json.loads(((denoiser or model / "transformer") / "config.json").read_text())
    uses_cameras = config["geometry"] != "none" or config["reprojection"]
    any_case = next(iter(folders.values()))
    for method in (path.name for path in any_case.iterdir() if path.is_dir()):
        publish_method((folder / method for folder in folders.values()), out / method, uses_cameras)
    files = {name: folder / "losses.json" for name, folder in folders.items()}
    losses = {name: json.loads(path.read_text()) for name, path in files.items() if path.exists()}
    (out / "losses.json").write_text(json.dumps(losses, indent=1))


def generate_folder(clips: Path, model: Path, denoiser: Path | None, params: Params, out: Path) -> None:
    for folder, marker in ((model, "model_index.json"), (denoiser, "config.json")):
        if folder and not (folder / marker).exists():
            raise UserError(f"{folder} is not a model: it has no {marker}.")
    if denoiser and (denoiser / layout.ADAPTERS).exists():
        raise UserError(f"{denoiser} holds only adapters. Merge them with `codrive export`, and give that as --model.")
    with resumable(out) as store:
        generate_cases(clips, model, denoiser, params, out, store, code_fingerprint("generate"))
