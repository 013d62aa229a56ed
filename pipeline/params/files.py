"""Reading params.yaml, the presets and `--set` overrides."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import replacing, require_within
from codrive.pipeline.params.root import Params

PARAMS = Path("params.yaml")
PRESETS = Path(__file__).parents[1] / "presets"
LARGEST_YAML = 1  # MB
BASES = {
    "smoke": "quick",
    "finetune": "quick",
    "study": "quick",
    "wan": "lora",
    "lora": "paper",
    "node": "paper",
    "paper": "quick",
}


def read_yaml(source: Path | str, keep_comments: bool = False) -> Any:
    try:
        if isinstance(source, Path):
            require_within(source, LARGEST_YAML, UserError)
        return YAML(typ="rt" if keep_comments else "safe").load(source)
    except (YAMLError, OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{source} cannot be read: {error}") from error


def preset(name: str) -> Any:
    """A preset's values, with comments. Each is written as its differences from another."""
    if name == "quick":
        return read_yaml(PRESETS / "quick.yaml", keep_comments=True)
    if name not in BASES:
        raise UserError(f"there is no preset '{name}'. Choose quick, {', '.join(BASES)}.")
    return _merged(preset(BASES[name]), read_yaml(PRESETS / f"{name}.yaml"))


def with_overrides(values: Any, overrides: Sequence[str]) -> Any:
    for override in overrides:
        values = _merged(values, _change(override))
    return values


def changed_keys(overrides: Sequence[str]) -> list[str]:
    """In full, so `clips={frames: 9}` gives clips.frames."""
    return [key for override in overrides for key in _leaves(_change(override))]


def _leaves(values: dict[Any, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from (f"{key}.{inner}" for inner in _leaves(value))
        else:
            yield str(key)


def _change(override: str) -> Any:
    path, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"--set takes key=value, as in clips.frames=49, not '{override}'.")
    change = _value_of(text.strip())
    for key in reversed(path.strip().split(".")):
        change = {key: change}
    return change


def _value_of(text: str) -> Any:
    """YAML for a number, a truth value, nothing, or what starts with a bracket or a quote. All else is text, whole."""
    if text.startswith(("[", "{", '"', "'")):
        return read_yaml(text)
    value = read_yaml(text) if re.fullmatch(r"~|([+-]?[\w.][\w.+-]*)?", text) else text
    return value if isinstance(value, int | float | None) else text


def _merged(values: Any, changes: Any) -> Any:
    if not (isinstance(values, dict) and isinstance(changes, dict) and values and changes):
        return changes
    for key, change in changes.items():
        merged = _merged(values.get(key), change)
        if key not in values or merged != values[key]:
            values[key] = merged
    return values


def checked[Schema: BaseModel](kind: type[Schema], values: Any, origin: object) -> Schema:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [
            ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))
            for problem in error.errors()
        ]
        raise UserError(f"{origin}: " + "\n".join(problems)) from error


def validated(values: Any, origin: object, for_training: bool = False) -> Params:
    params = checked(Params, values, origin)
    try:
        if for_training:
            params.check_trainable()
    except ValueError as error:
        raise UserError(f"{origin}: {error}") from error
    return params


def write_yaml(values: Any, path: Path) -> None:
    writer = YAML()
    writer.width = 1000
    with replacing(path) as partial:
        writer.dump(values, partial)


def change_params(path: Path, overrides: Sequence[str]) -> None:
    """Keeps the comments, and leaves the file alone if the result would not be valid."""
    values = with_overrides(read_yaml(path, keep_comments=True), overrides)
    validated(values, "the overrides", for_training=True)
    write_yaml(values, path)


def command_params(overrides: Sequence[str]) -> Params:
    """The workspace's parameters, or the paper's sizes outside one."""
    bare = ["sources=", "cases.real_sources=[]", "runtime={device: auto, model_workers: 1}"]
    values = read_yaml(PARAMS) if PARAMS.exists() else with_overrides(preset("paper"), bare)
    return validated(with_overrides(values, overrides), PARAMS if PARAMS.exists() else "--set")
