"""Starting a CARLA server that cannot outlive its worker."""

import os
import tempfile
import time
from pathlib import Path

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import listening, start_watched
from codrive.pipeline.params.simulation import Carla

HOST = "127.0.0.1"
PORTS_PER_WORKER = 10  # the server takes its port and the next two
TRAFFIC_MANAGER = 5  # offset among a worker's ports
GRACE = 5  # seconds between asking a server to end and killing it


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


class Server:
    def __init__(self, settings: Carla, port: int) -> None:
        deadline = time.monotonic() + 3 * GRACE
        while listening(port):  # the server that this one replaces may still be ending
            if time.monotonic() > deadline:
                raise UserError(f"port {port} is in use. Stop what is using it, or change runtime.carla.first_port.")
            time.sleep(0.2)
        self.log = Path(tempfile.gettempdir(), f"codrive-carla-{os.getuid()}-{port}.log")
        with self.log.open("wb") as log:
            # Watched, because CARLA's client can abort this process.
            self.process = start_watched(command(settings, port), GRACE, stdout=log, stderr=log)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            last_lines = self.log.read_text(errors="replace").splitlines()[-5:]
            raise RuntimeError("\n".join([f"the server ended with status {self.process.returncode}:", *last_lines]))

    def stop(self) -> None:
        self.process.communicate()  # closes the pipe, and waits
