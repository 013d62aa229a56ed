"""A hash of all the code that a stage runs."""

import ast
from functools import cache
from pathlib import Path

from codrive.pipeline.core.files import file_hash
from codrive.pipeline.core.seeds import digest

ROOT = Path(__file__).parents[2]  # holds models/ and pipeline/, in a checkout and in an installed package alike
# These decide how work is run and shown, not its result. Values of parameters are tracked by DVC itself.
WITHOUT_EFFECT = tuple(
    f"codrive.pipeline.{name}"
    for name in ("runner.", "params.", "train.costs", "core.errors", "core.processes", "core.progress")
)


def code_fingerprint(stage: str, root: Path = ROOT) -> str:
    """Covers the stage's module, what it imports from this project, and its templates, but not comments."""
    sources: dict[str, str] = {}
    waiting = [f"codrive.pipeline.stages.{stage}"]
    while waiting:
        module = waiting.pop()
        path = root.joinpath(*module.split(".")[1:]).with_suffix(".py")
        if module not in sources and not module.startswith(WITHOUT_EFFECT) and path.is_file():
            sources[module], imported = _parse(path.read_bytes())
            waiting += imported
    return digest(sources, {path.name: file_hash(path) for path in (root / "pipeline" / stage).glob("*.jinja")})


@cache
def _parse(source: bytes) -> tuple[str, list[str]]:
    tree = ast.parse(source)
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imported += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    return ast.unparse(tree), [module for module in imported if module.startswith("codrive.")]
