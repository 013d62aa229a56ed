import socket
import time
from pathlib import Path

import psutil

from tests.pipeline.simulate.maps import BENDS

HERE = Path(__file__).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def double_settings(folder):
    """Overrides of the `smoke` preset that film its pairs with the double."""
    (folder / "Bends.xodr").write_text(BENDS)
    port = 20000 + free_port() % 900 * 10
    return [
        f"runtime.carla={{binary: {HERE / 'server.py'}, gpus_per_server: 0, first_port: {port}}}",
        "simulate.pairs={simulator: carla, towns: [Bends]}",
        "evaluate.detector={kind: transformers, model: facebook/detr-resnet-50}",
        "simulate.planning.background={vehicles: 3, pedestrians: 2}",
    ]


def servers_left(folder):
    def running(diary):
        try:
            return psutil.Process(int(diary.name.removeprefix("server-"))).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while (left := list(filter(running, folder.glob("server-*")))) and time.monotonic() < deadline:
        time.sleep(0.2)
    return left
