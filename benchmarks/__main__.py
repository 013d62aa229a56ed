"""Runs the named cases, or all, and writes reports/speed.json."""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

CASES = ("denoiser", "training", "planner", "nuscenes", "cutting")
REPORT = Path("reports/speed.json")


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"error: there is no benchmark '{min(unknown)}'. Choose from {', '.join(CASES)}.")
    rows = []
    for case in sys.argv[1:] or CASES:
        for result in importlib.import_module(f"benchmarks.{case}").run():
            verdict = (
                ""
                if result.target is None
                else f" ({'meets' if result.ratio >= result.target else 'MISSES'} {result.target}x)"
            )
            figures = f"{result.ours:.4g} against {result.baseline:.4g} {result.unit}"
            print(f"{result.name}: {figures}, {result.ratio:.2f}x{verdict}", flush=True)
            rows.append(asdict(result) | {"ratio": result.ratio})
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
