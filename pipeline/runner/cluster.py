"""Connecting to Ray: the cluster at RAY_ADDRESS, else a private instance on loopback."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from codrive.pipeline.core.errors import UserError


def on_cluster() -> bool:
    return bool(os.environ.get("RAY_ADDRESS"))


@contextmanager
def connected_ray(cpus: int, gpus: float = 0) -> Iterator[Any]:
    """A private instance has `cpus` CPUs, or the machine's if that is 0."""
    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if not on_cluster():
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds to loopback, on Linux too
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    import ray

    connects = not ray.is_initialized()
    if connects and on_cluster():
        ray.init(logging_level=logging.ERROR)
    elif connects:
        ray.init("local", num_cpus=cpus or None, include_dashboard=False, logging_level=logging.ERROR)
    try:
        # Ray waits for ever for resources that do not exist.
        for resource, wanted in (("CPU", max(cpus, 1)), ("GPU", gpus)):
            if (found := ray.cluster_resources().get(resource, 0)) < wanted:
                raise UserError(f"the workers need {wanted:g} {resource}s, and Ray has {found:g}. See `runtime`.")
        yield ray
    finally:
        if connects:
            ray.shutdown()
