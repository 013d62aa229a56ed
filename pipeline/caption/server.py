"""A vLLM server of our own. It has its own environment, because vLLM pins torch and much else."""

import os
from pathlib import Path

import httpx

from codrive.pipeline.core.environments import SideEnvironment
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import listening, start_watched, stop_watched, wait_until
from codrive.pipeline.params.data import Vllm

VERSION = "0.36.0"
GRACE = 10  # seconds
PRIVATE = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def set_up(settings: Vllm) -> None:
    SideEnvironment(settings.environment, "3.14", [f"vllm=={VERSION}"]).install()


def program(settings: Vllm) -> Path:
    if not (vllm := settings.environment.absolute() / "bin/vllm").exists():
        raise UserError(
            f"there is no vLLM in {settings.environment}. Run `codrive setup-vllm`, or give runtime.vllm.urls."
        )
    return vllm


def client_for(url: str, timeout: float) -> httpx.Client:
    """The key is the one that a server started from this environment asks for."""
    key = os.environ.get("VLLM_API_KEY", "").strip()
    address = httpx.URL(url)
    return httpx.Client(
        base_url=address.copy_with(path="/v1") if address.path == "/" else address,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=timeout,
        limits=httpx.Limits(max_connections=None),
        trust_env=address.host not in ("127.0.0.1", "localhost"),  # no proxy stands between us and loopback
    )


def answers(url: str) -> bool:
    try:
        with client_for(url, timeout=5) as client:
            return not client.get("models").is_server_error
    except httpx.TransportError:
        return False


class VllmServer:
    """Waits for the server at one of the given URLs, or starts one on loopback."""

    def __init__(self, settings: Vllm, model: str, slot: int, logs: Path) -> None:
        self.process = None
        if settings.urls:
            self.url = settings.urls[slot % len(settings.urls)]
            if not wait_until(lambda: answers(self.url), settings.timeout):
                raise UserError(f"nothing answers at {self.url}.")
            return

        port = settings.first_port + slot
        if listening(port):
            raise UserError(f"port {port} is in use. Change runtime.vllm.first_port.")
        self.url = f"http://127.0.0.1:{port}/v1"
        vllm = program(settings)
        command = [str(vllm), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
        command += ["--tensor-parallel-size", str(settings.gpus_per_server), *settings.arguments]
        # It compiles kernels with its own environment's tools.
        environment = PRIVATE | os.environ | {"PATH": f"{vllm.parent}{os.pathsep}{os.environ['PATH']}"}
        log = logs / f"vllm-{slot}.log"
        with log.open("wb") as file:
            self.process = start_watched(command, GRACE, stdout=file, stderr=file, env=environment)
        if not wait_until(lambda: answers(self.url), settings.startup_timeout, self.process):
            self.close()
            raise UserError(f"vLLM did not start. See {log}")

    def close(self) -> None:
        if self.process:
            stop_watched(self.process)
            self.process = None
