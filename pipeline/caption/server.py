"""A vLLM server of our own. It has its own environment, because vLLM pins torch and much else."""

import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import listening, start_watched
from codrive.pipeline.params.data import Vllm

VERSION = "0.32.0"
GRACE = 10  # seconds
PRIVATE = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def set_up(settings: Vllm) -> None:
    folder = settings.environment
    if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
        raise UserError(f"{folder} is not empty, and not a virtual environment. Change runtime.vllm.environment.")
    for command in ([sys.executable, "-m", "venv", folder], [folder / "bin/pip", "install", f"vllm=={VERSION}"]):
        if subprocess.run(list(map(str, command))).returncode:
            raise UserError(f"vLLM {VERSION} could not be installed into {folder}; see above.")


def interpreter(settings: Vllm) -> Path:
    if not (python := settings.environment / "bin/python").exists():
        raise UserError(
            f"there is no vLLM in {settings.environment}. Run `codrive setup-vllm`, or give runtime.vllm.urls."
        )
    return python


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


class Server:
    """Waits for the server at one of the given URLs, or starts one on loopback."""

    def __init__(self, settings: Vllm, model: str, slot: int, logs: Path) -> None:
        self.process, log = None, logs / f"vllm-{slot}.log"
        if settings.urls:
            self.url = settings.urls[slot % len(settings.urls)]
        else:
            if listening(port := settings.first_port + slot):
                raise UserError(f"port {port} is in use. Change runtime.vllm.first_port.")
            self.url, python = f"http://127.0.0.1:{port}/v1", interpreter(settings)
            command = [str(python), "-m", "vllm.entrypoints.openai.api_server", "--model", model]
            command += [
                "--host",
                "127.0.0.1",
                "--port",
                str(port),
                "--tensor-parallel-size",
                str(settings.gpus_per_server),
            ]
            # It compiles kernels with its own environment's tools.
            environment = PRIVATE | os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
            with log.open("wb") as file:
                self.process = start_watched(
                    [*command, *settings.arguments], GRACE, stdout=file, stderr=file, env=environment
                )
        deadline = time.monotonic() + (settings.timeout if settings.urls else settings.startup_timeout)
        while not answers(self.url):
            if time.monotonic() > deadline or (self.process and self.process.poll() is not None):
                self.close()
                raise UserError(f"vLLM did not start. See {log}" if self.process else f"nothing answers at {self.url}.")
            time.sleep(0.5)

    def close(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()
            self.process.wait()
