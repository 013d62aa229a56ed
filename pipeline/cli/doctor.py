"""`codrive doctor`: is everything there that the current parameters need?"""

import importlib.util
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.model_io.backbone import describe_backbone, licence_notice
from codrive.pipeline.params.root import Params
from codrive.pipeline.train.estimate import disk_gigabytes, require_gpus

SPARE = 2e9  # bytes for downloads and reports


def _require(holds: object, fix: str, found: str = "") -> str:
    if not holds:
        raise UserError(fix)
    return found


def _opengl() -> str:
    from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator

    with (gl := BuiltinSimulator().gl):
        return str(gl.info["GL_RENDERER"])


def _disk(params: Params) -> str:
    wanted = SPARE + 1e9 * sum(disk_gigabytes(params).values())
    free = shutil.disk_usage(".").free
    figures = f"{free / 1e9:.0f} GB free; about {wanted / 1e9:.0f} GB needed, not counting your own video"
    return _require(free > wanted, f"{figures}. Free some, or move the workspace.", figures)


def _source(params: Params, name: str) -> str:
    from codrive.pipeline.ingest.sources import find_scenes

    return f"{len({scene.name for scene in find_scenes(params.sources[name], params.clips)})} scenes"


def _vllm(params: Params) -> str:
    from codrive.pipeline.caption.server import answers, program

    for url in params.runtime.vllm.urls:
        _require(answers(url), f"nothing answers at {url}. Start the server, or mend runtime.vllm.urls.")
    return "answers" if params.runtime.vllm.urls else str(program(params.runtime.vllm))


def _model(name: str) -> str:
    from huggingface_hub import auth_check, try_to_load_from_cache

    if Path(name).expanduser().exists():
        return "on disk"
    try:
        files = "config.json", "model_index.json", "model.safetensors"
        if any(isinstance(try_to_load_from_cache(name, file), str) for file in files):
            return "downloaded"
        auth_check(name)
    except Exception as error:  # the hub's errors have no common class
        reason = str(error).partition("\n")[0]
        raise UserError(f"{reason}\nCheck the name and the network, run `hf auth login`, or give a folder.") from error
    return "will be downloaded"


def _carla_client(params: Params) -> str:
    from codrive.pipeline.simulate.carla.environment import client_python

    python = client_python(params.runtime.carla.environment)
    result = subprocess.run([python, "-I", "-c", "import carla"], capture_output=True, text=True)
    fix = f"{result.stderr.strip()}\nDelete {python.parents[1]}, and run `codrive setup-carla`."
    return _require(result.returncode == 0, fix, str(python))


def _carla_server(params: Params) -> str:
    settings = params.runtime.carla
    for address in settings.attach:
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host, int(port)), timeout=5).close()
        except OSError as error:
            raise UserError(
                f"nothing answers at {address} ({error}). Start the server, or mend runtime.carla.attach."
            ) from error
    if settings.binary:
        _require(
            os.access(settings.binary, os.X_OK),
            f"{settings.binary} cannot be run. Point runtime.carla.binary at CarlaUE4.sh.",
        )
    elif not settings.attach:
        _require(settings.image, "set one of runtime.carla.binary, .image and .attach.")
        _require(shutil.which("docker"), "runtime.carla.image needs docker, which is not installed.")
    return "now try `codrive carla-check`"


def checks(params: Params) -> Iterator[tuple[str, Callable[[], str]]]:
    for program in ("git", "dvc", "codrive"):
        yield (
            program,
            partial(_require, shutil.which(program), "it is not on PATH. Install it, or activate the environment."),
        )
    if pretrained := params.model.pretrained:
        yield "licence", lambda: licence_notice(describe_backbone(pretrained)[0])
    yield "GPU", partial(require_gpus, params)
    yield "disk", partial(_disk, params)
    sets = [cases for cases in params.simulate.sets.values() if cases.cases and not params.runtime.collection]
    if any(cases.simulator == "builtin" for cases in sets):
        yield "OpenGL", _opengl
    if any(cases.simulator == "carla" for cases in sets):
        yield "CARLA's client", partial(_carla_client, params)
        yield "CARLA's server", partial(_carla_server, params)
    for town in (town for cases in sets for town in cases.map_files):
        yield town, partial(_require, Path(town).is_file(), "this map file does not exist.")
    for name in params.sources:
        yield f"source {name}", partial(_source, params, name)
    on_vllm = params.caption.backend == "vllm"
    if params.sources and on_vllm:
        yield "vLLM", partial(_vllm, params)
    captions_here = params.sources and params.caption.backend != "none" and not (on_vllm and params.runtime.vllm.urls)
    evaluators = (
        params.evaluate.depth,
        params.evaluate.detector,
        params.evaluate.video_features,
        params.evaluate.image_features,
    )
    models = [
        params.model.pretrained or params.encoders.text_model,
        params.works_in_pixels and params.train.recipe.perceptual,
        *(settings.model for settings in (*evaluators, *params.baselines.values()) if settings),
    ]
    for model in dict.fromkeys(filter(None, [*models, captions_here and params.caption.model])):
        yield str(model), partial(_model, str(model))
    if (package := params.evaluate.depth.kind) in ("unidepth", "video_depth_anything"):
        yield (
            package,
            partial(_require, importlib.util.find_spec(package), "this package is missing; see docs/benchmark.md."),
        )


def examine(params: Params) -> None:
    problems = 0
    for name, check in checks(params):
        try:
            print(f"ok       {name}" + (f": {found}" if (found := check()) else ""))
        except UserError as error:
            problems += 1
            print(f"PROBLEM  {name}: " + str(error).replace("\n", "\n         "))
    _require(not problems, f"{problems} of the checks failed.")
