"""The rasteriser's C code, compiled on first use by the compiler that the `ziglang` package brings."""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_hash
from codrive.pipeline.core.seeds import digest

SOURCES = Path(__file__).parent
# Without fused operations, every CPU rounds alike.
FLAGS = (
    "-O3",
    "-mcpu=native",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-shared",
    "-fPIC",
    "-nostdlib",
)


@cache
def library() -> ctypes.CDLL:
    sources = [file_hash(path) for path in sorted(SOURCES.glob("*.[ch]"))]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "codrive"
    # A cluster's nodes may share the folder, and have different CPUs.
    cpu = platform.system(), platform.machine(), __cpu_features__
    compiled = folder / f"raster-{digest(sources, FLAGS, cpu)}.so"
    try:
        if not compiled.exists():
            _compile(compiled)
        loaded = ctypes.CDLL(compiled)
    except OSError as error:
        raise UserError(
            f"the simulator's rasteriser could not be kept in {folder}, or loaded from there ({error}).\n"
            f"Delete {compiled.name} if it is there, or set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    loaded.scratch_size.argtypes = [ctypes.c_int64] * 3
    loaded.scratch_size.restype = ctypes.c_int64
    return loaded


def _compile(target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Workers that start together each compile their own, and the last rename wins.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output = Path(scratch) / target.name
        result = subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", *FLAGS, "-o", output, SOURCES / "draw.c"],
            env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise UserError(
                f"the simulator's rasteriser could not be compiled: {result.stderr.strip()[-2000:]}\n"
                "It needs the `ziglang` package; install CoDrive again."
            )
        output.replace(target)
