"""The parameters that name a file or folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codrive.pipeline.params.base import NAME_OR_PATH, Group

type ParameterKey = tuple[str | int, ...]  # such as ("sources", "dashcam", "root")


def local_paths(
    value: object, key: ParameterKey = (), may_be_path: bool = False, base: Path = Path()
) -> Iterator[tuple[ParameterKey, Path]]:
    """Every path below a group, and every name of a model or a town that is also a path, seen from `base`."""
    if isinstance(value, Group):
        for name, field in type(value).model_fields.items():
            yield from local_paths(getattr(value, name), (*key, name), NAME_OR_PATH in field.metadata, base)
    elif isinstance(value, dict | tuple):
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from local_paths(item, (*key, place), may_be_path, base)
    elif isinstance(value, Path):
        yield key, value
    elif isinstance(value, str) and may_be_path and value and (base / Path(value).expanduser()).exists():
        yield key, Path(value).expanduser()


def make_paths_absolute(values: Any, params: Group) -> None:
    """Change the values that `params` was read from, so that they mean the same in another folder."""
    for (*parents, name), path in local_paths(params):
        group = values
        for parent in parents:
            group = group[parent]
        group[name] = str(path.absolute())
