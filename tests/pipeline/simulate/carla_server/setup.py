import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.pipeline.simulate.maps import BENDS
from tests.ports import free_port

CHECKOUT = Path(__file__).parents[4]


@dataclass
class ServerFolder:
    path: Path
    client_python: Path

    def __post_init__(self):
        self.path.mkdir()
        for town in ("Bends", "Other"):
            (self.path / f"{town}.xodr").write_text(BENDS)
        command = shlex.join(["env", f"CARLA_TEST_SERVER={self.path}", sys.executable, "-m", __package__])
        self.binary = self.path / "CarlaUE4.sh"
        self.binary.write_text(f'#!/bin/sh\ncd {shlex.quote(str(CHECKOUT))} && exec {command} "$@"\n')
        self.binary.chmod(0o755)
        self.port = 20000 + free_port() % 900 * 10

    @property
    def settings(self):
        """Overrides of the `smoke` preset that film its pairs here."""
        return [
            f"runtime.carla={{binary: {self.binary}, gpus_per_server: 0, first_port: {self.port}}}",
            f"runtime.carla.environment={self.client_python.parents[1]}",
            "simulate.pairs={simulator: carla, towns: [Bends]}",
            "evaluate.detector={kind: transformers, model: facebook/detr-resnet-50}",
            "simulate.planning.background={vehicles: 3, pedestrians: 2}",
        ]

    def cause(self, fault):
        (self.path / fault).touch()

    def has_happened(self, fault):
        return not (self.path / fault).exists()

    @property
    def logs(self):
        return sorted(self.path.glob("server-*"), key=lambda log: log.stat().st_mtime_ns)

    def running(self):
        return [log for log in self.logs if _is_running(int(log.name.removeprefix("server-")))]

    def left_behind(self):
        deadline = time.monotonic() + 20
        while self.running() and time.monotonic() < deadline:
            time.sleep(0.2)
        return self.running()


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
