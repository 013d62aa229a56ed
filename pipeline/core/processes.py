"""Child processes that cannot outlive this one."""

import socket
import subprocess
from collections.abc import Sequence
from typing import Any


def start_watched(command: Sequence[str], grace: int, **options: Any) -> "subprocess.Popen[Any]":
    """Closing the result's `stdin` ends the command and its children, and so does any death of this process.

    They get SIGTERM, and SIGKILL `grace` seconds later. A watcher in their own process group does it.
    """
    watcher = f'(trap "" TERM; exec >/dev/null 2>&1; read _ <&3; kill -TERM 0; sleep {grace}; kill -KILL 0)'
    script = f'exec 3<&0; {watcher} & exec "$@" </dev/null 3<&-'
    return subprocess.Popen(
        ["sh", "-c", script, "sh", *command], stdin=subprocess.PIPE, start_new_session=True, **options
    )


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
