"""One case, in a process of its own. That process cannot import what `__main__` defines."""

import importlib
from dataclasses import asdict
from typing import Any


def measure(case: str) -> list[dict[str, Any]]:
    from benchmarks.measure import hardware

    rows = []
    for result in importlib.import_module(f"benchmarks.{case}").run():
        print(result, flush=True)
        rows.append(asdict(result) | {"ratio": result.ratio, "met": result.met, "hardware": hardware()})
    return rows
