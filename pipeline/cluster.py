"""Connecting to Ray: the cluster at RAY_ADDRESS, else a private instance on loopback."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from codrive.pipeline.errors import UserError


@contextmanager
def connected_ray(cpus: int, gpus: int = 0) -> Iterator[Any]:
    address = os.environ.get("RAY_ADDRESS")
    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if not address:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds to loopback, on Linux too
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    import ray

    private: dict[str, Any] = {} if address else {"num_cpus": cpus, "include_dashboard": False}
    ray.init(address or "local", logging_level=logging.ERROR, **private)
    try:
        # Ray waits for ever for resources that do not exist.
        for resource, wanted in (("CPU", cpus), ("GPU", gpus)):
            if (found := int(ray.cluster_resources().get(resource, 0))) < wanted:  # type: ignore[no-untyped-call]
                raise UserError(
                    f"{wanted} workers need a {resource} each, and Ray has {found}. Ask for fewer in `runtime`."
                )
        yield ray
    finally:
        ray.shutdown()
