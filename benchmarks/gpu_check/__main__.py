"""Prints one table. It needs no network or data, and only the model's libraries. Without a GPU it runs small shapes."""

import argparse
import gc
import os
import sys
import time
import traceback

import diffusers
import torch

from benchmarks.gpu_check.rows import CHECKS, Row
from benchmarks.measure import ON_GPU, hardware
from codrive.models.catalogue import CATALOGUE

OPTIONAL = ("compile",)


def show(family: str, row: Row) -> None:
    verdict = {True: "ok", False: "MISSED", None: ""}[row.met]
    print(
        f"| {family:8} | {row.name:74} | {row.value:9.3g} | {row.unit:7} | {row.target:14} | {verdict:6} |", flush=True
    )


def check(family: str, name: str) -> bool:
    """Returns whether it ran. A backbone that is too large for the card is no failure."""
    try:
        for row in CHECKS[name](family):
            show(family, row)
    except torch.OutOfMemoryError:
        print(f"| {family:8} | {name}: too large for this card", flush=True)
    except Exception as error:
        print(f"| {family:8} | {name}: FAILED: {type(error).__name__}: {str(error).partition(chr(10))[0]}", flush=True)
        traceback.print_exc(limit=-3)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    parser.add_argument("--backbone", nargs="+", choices=CATALOGUE, default=["wan", "hunyuan"])
    parser.add_argument("--rows", nargs="+", choices=CHECKS, default=[name for name in CHECKS if name not in OPTIONAL])
    options = parser.parse_args()

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else the memory profiler writes into the table
    started = time.monotonic()
    print(f"{hardware()}; torch {torch.__version__}, diffusers {diffusers.__version__}")
    if not ON_GPU:
        print("There is no GPU, so the models and shapes are small, and the targets for speed do not apply.")
    print(f"| backbone | {'figure':74} | {'measured':>9} | {'unit':7} | {'target':14} | {'':6} |\n{6 * '|---'}|")
    ran = []
    for name in options.rows:
        for family in options.backbone:
            ran.append(check(family, name))
            gc.collect()
            torch.cuda.empty_cache()
    print(f"It took {time.monotonic() - started:.0f} s.")
    sys.exit(not all(ran))


if __name__ == "__main__":
    main()
