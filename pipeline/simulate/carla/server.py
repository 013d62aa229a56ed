"""Starting a CARLA server that cannot outlive this process."""

import os
import tempfile
from pathlib import Path

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import ending_of, listening, start_watched, stop_watched, wait_until
from codrive.pipeline.params.simulation import Carla

HOST = "127.0.0.1"
PORTS_PER_WORKER = 10  # the server takes its port and the next two
TRAFFIC_MANAGER = 5  # offset among a worker's ports
GRACE = 5  # seconds between asking a server to end and killing it


class CarlaFailure(Exception):
    """The server or the client has died, hung or refused. New ones may do better."""


def command(settings: Carla, port: int) -> list[str]:
    # Ray names a worker's GPU in this variable, which Vulkan, and so CARLA, ignores.
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
    options = ["-RenderOffScreen", "-nosound", f"-carla-rpc-port={port}"]
    if settings.binary:
        return [str(settings.binary), *options, f"-graphicsadapter={gpu}"]
    if not settings.image:
        raise UserError("CARLA needs one of runtime.carla.binary, .image and .attach.")
    ports = f"{port}-{port + 2}"
    container = ["docker", "run", "--rm", "--init", f"--gpus=device={gpu}", "--env=NVIDIA_DRIVER_CAPABILITIES=all"]
    return [*container, f"--publish={HOST}:{ports}:{ports}", settings.image, "bash", "CarlaUE4.sh", *options]


class CarlaServer:
    def __init__(self, settings: Carla, port: int) -> None:
        # The server that this one replaces may still be ending.
        if not wait_until(lambda: not listening(port), 3 * GRACE):
            raise UserError(f"port {port} is in use. Stop what is using it, or change runtime.carla.first_port.")
        arguments = command(settings, port)
        self.log = Path(tempfile.gettempdir(), f"codrive-carla-{os.getuid()}-{port}.log").open("w+b")  # noqa: SIM115
        self.process = start_watched(arguments, GRACE, stdout=self.log, stderr=self.log)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise CarlaFailure(f"the server {ending_of(self.process, self.log)}")

    def stop(self) -> None:
        stop_watched(self.process)
        self.log.close()
