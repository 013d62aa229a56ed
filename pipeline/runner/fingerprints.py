"""What tells DVC, and the stores of finished units, that an upgrade has changed a stage's result."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import get_args

from codrive.pipeline.core.files import file_hash
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.params.base import Group
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.graph import declared_groups

ROOT = Path(__file__).parents[2]  # holds models/ and pipeline/, in a checkout and in an installed package alike

# These stages cost days at scale, so no edit of their code reruns them. Raise a version when the same settings and
# inputs give other content; tests/stored/test_content.py fails until you do, and says how to renew its record.
CONTENT_VERSIONS = {"simulate": 1, "ingest": 2, "caption": 2, "encode": 1}

# These decide how work is run and shown, not its result. Parameters count by their values and their defaults.
WITHOUT_EFFECT = tuple(
    f"codrive.pipeline.{name}."
    for name in ("runner", "params", "core.errors", "core.processes", "core.progress", "train.costs", "train.estimate")
)
# Parts of the syntax tree that do not change what the code computes.
INERT_FIELDS = ("annotation", "returns", "type_comment", "type_params", "ctx", "kind")


def stage_fingerprint(stage: str, *inputs: str) -> str:
    """What DVC sees of a stage's code, and of those `inputs` that it does not track."""
    return digest(code_fingerprint(stage), defaults_fingerprint(stage), *inputs)


def code_fingerprint(stage: str, root: Path = ROOT) -> str:
    """The version of a costly stage's content. For the others, a hash of all the code and templates that they run."""
    if stage in CONTENT_VERSIONS:
        return digest(stage, CONTENT_VERSIONS[stage])
    sources: dict[str, str] = {}
    waiting = [f"codrive.pipeline.stages.{stage}"]
    while waiting:
        module = waiting.pop()
        path = _source_file(module, root)
        if path is None or module in sources or f"{module}.".startswith(WITHOUT_EFFECT):
            continue
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        sources[module], imported = _parse(path.read_bytes(), package)
        waiting += imported
    templates = {path.name: file_hash(path) for path in (root / "pipeline" / stage).glob("*.jinja")}
    return digest(sources, templates)


def defaults_fingerprint(stage: str) -> str:
    """A hash of the defaults of a stage's parameters. DVC sees only the values that params.yaml spells out."""
    defaults: dict[str, object] = {}
    for name in declared_groups(stage):
        defaults |= dict(_defaults(Params.model_fields[name].annotation, name))
    return digest(defaults)


def _defaults(annotation: object, key: str) -> Iterator[tuple[str, object]]:
    if not (isinstance(annotation, type) and issubclass(annotation, Group)):
        for inner in get_args(annotation):
            yield from _defaults(inner, key)
        return
    for name, field in annotation.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if field.exclude_if and field.exclude_if(default):
            continue
        if not field.is_required():
            yield f"{key}.{name}", default
        yield from _defaults(field.annotation, f"{key}.{name}")


def _source_file(module: str, root: Path) -> Path | None:
    """None for a name that was imported from a module, and is not one itself."""
    place = root.joinpath(*module.split(".")[1:])
    return next((path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()), None)


@cache
def _parse(source: bytes, package: str) -> tuple[str, list[str]]:
    """A module's hash, and the project's modules that it imports."""
    tree = ast.parse(source)
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            imported += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    return digest(_essence(tree)), [module for module in imported if module.startswith("codrive.")]


def _essence(node: object) -> object:
    """A syntax tree as plain lists. Unlike `ast.unparse` and `ast.dump`, it is the same under every Python."""
    if isinstance(node, list):
        return [_essence(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.AST):
        fields = {name: _essence(value) for name, value in ast.iter_fields(node) if name not in INERT_FIELDS and value}
        if isinstance(node, ast.Constant):
            fields["value"] = ascii(node.value)
        return [type(node).__name__, fields]
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
