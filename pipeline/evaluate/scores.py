"""The version of a folder of scores, and reading its summary."""

import json
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import check_version

FORMAT_VERSION = 1


def read_summary(folder: Path) -> dict[str, Any]:
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
    check_version(summary["format_version"], FORMAT_VERSION, folder)
    return summary
