"""Child processes that cannot outlive this one, and waiting for them."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import IO, Any


def start_watched(command: Sequence[str], grace: int, **options: Any) -> subprocess.Popen[Any]:
    """Closing the result's `stdin` ends the command and its children, and so does any death of this process.

    They get SIGTERM, and SIGKILL `grace` seconds later. A watcher in their own process group does it.
    """
    watcher = f'(trap "" TERM; exec >/dev/null 2>&1; read _ <&3; kill -TERM 0; sleep {grace}; kill -KILL 0)'
    script = f'exec 3<&0; {watcher} & exec "$@" </dev/null 3<&-'
    return subprocess.Popen(
        ["sh", "-c", script, "sh", *command], stdin=subprocess.PIPE, start_new_session=True, **options
    )


def stop_watched(process: subprocess.Popen[Any]) -> None:
    process.communicate()  # closes the pipe, and waits


def wait_until(
    ready: Callable[[], bool], seconds: float, process: subprocess.Popen[Any] | None = None, pause: float = 0.2
) -> bool:
    """False once the time is up, or as soon as the process that was to get ready has ended."""
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline or (process and process.poll() is not None):
            return False
        time.sleep(pause)
    return True


def ending_of(process: subprocess.Popen[Any], log: IO[bytes]) -> str:
    """How a process ended, and the last lines that it wrote."""
    log.seek(0)
    last_lines = log.read().decode(errors="replace").splitlines()[-5:]
    return "\n".join([f"ended with status {process.returncode}", *last_lines])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
