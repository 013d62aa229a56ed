"""The page of all parameters, made from their types and the comments of the `quick` preset."""

import json
from collections.abc import Iterator
from typing import Any

from codrive.pipeline.params.files import preset
from codrive.pipeline.params.root import Params

HEADER = """# Parameters

`codrive parameters` prints this page. An unknown key in `params.yaml` is an error that suggests the
nearest name. Commands take `--set key=value`. The last column is filled where the `paper` sizes differ from `quick`.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _kind(schema: dict[str, Any], groups: dict[str, Any]) -> str:
    if "$ref" in schema:
        return "{" + ", ".join(groups[schema["$ref"].rpartition("/")[2]]["properties"]) + "}"
    if options := schema.get("anyOf"):
        return " or ".join(_kind(option, groups) for option in options)
    if values := schema.get("enum"):
        return ", ".join(f"`{value}`" for value in values)
    if schema["type"] == "array":
        return f"list of {_kind(schema['items'], groups)}"
    if entry := next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties")):
        return f"name: {_kind(entry, groups)}"
    return " ".join([schema["type"], *(f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema)])


def _rows(schema: dict[str, Any], groups: dict[str, Any], quick: Any, paper: Any, prefix: str) -> Iterator[str]:
    for key, field in schema["properties"].items():
        if "$ref" in field:
            yield from _rows(
                groups[field["$ref"].rpartition("/")[2]], groups, quick[key], paper[key], f"{prefix}{key}."
            )
        elif key in quick:
            comment = (quick.ca.items.get(key) or [None] * 3)[2]
            note = comment.value.partition("\n")[0].lstrip("# ") if comment else ""
            in_quick = "" if key == "ablations" else f"`{json.dumps(quick[key])}`"
            in_paper = "" if key == "ablations" or paper[key] == quick[key] else f"`{json.dumps(paper[key])}`"
            cells = [f"`{prefix}{key}`", _kind(field, groups), note, in_quick, in_paper]
            yield f"| {' | '.join(cells)} |"


def reference() -> str:
    schema = Params.model_json_schema()
    rows = _rows(schema, schema["$defs"], preset("quick"), preset("paper"), "")
    return "\n".join([HEADER, "| key | type | note | `quick` | `paper` |", "|---|---|---|---|---|", *rows])
