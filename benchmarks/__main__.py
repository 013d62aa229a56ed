"""Runs the named cases, or all, and keeps each one's latest results in reports/speed.json."""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.running import measure

CASES = (
    *(
        "denoiser",
        "training",
        "trace",
        "convoy",
        "vae",
        "loading",
        "odometry",
        "metrics",
        "opendrive",
        "planner",
        "simulator",
        "workers",
    ),
    *("nuscenes", "waymo", "cutting", "captioning", "commands", "sampling", "rollout"),
)
REPORT = Path("reports/speed.json")


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"error: there is no benchmark '{min(unknown)}'. Choose from {', '.join(CASES)}.")
    REPORT.parent.mkdir(exist_ok=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for case in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1) as process:  # so that no case inherits another's threads, memory or OpenGL
            rows = process.submit(measure, case).result()
        earlier = json.loads(REPORT.read_text()) if REPORT.exists() else {}
        REPORT.write_text(json.dumps(earlier | {case: rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
