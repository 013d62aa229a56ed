"""The parent's side of the process that holds CARLA's client."""

import select
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from codrive.pipeline.core.processes import ending_of, start_watched, stop_watched, wait_until
from codrive.pipeline.simulate.carla.server import GRACE, CarlaFailure, CarlaServer
from codrive.pipeline.simulate.carla.worker.channel import Channel, Message

POLL = 0.2  # seconds between looks at the server while the worker is silent


class ClientProcess:
    def __init__(self, python: Path, server: CarlaServer | None) -> None:
        self.server = server
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        with theirs:
            # -E and -s keep this environment's packages, which are for another Python, off the worker's path.
            command = [str(python), "-E", "-s", "-B", "-m", "worker", str(theirs.fileno())]
            self.process = start_watched(
                command, GRACE, cwd=Path(__file__).parent, pass_fds=[theirs.fileno()], stdout=self.log, stderr=self.log
            )

    def send(self, kind: str, **fields: Any) -> None:
        with suppress(OSError):  # `receive` finds out what has happened
            self.channel.send(kind, **fields)

    def receive(self, seconds: float) -> Message:
        """The deadline is kept here, because the client waits for its Traffic Manager without any."""
        end = self.channel.end
        server_process = self.server.process if self.server else None
        if not wait_until(lambda: bool(select.select([end], [], [], POLL)[0]), seconds, server_process, pause=0):
            if self.server:
                self.server.check_running()
            raise CarlaFailure(f"no answer in {seconds:g} s")
        end.settimeout(seconds)
        try:
            message = self.channel.receive()
        except (EOFError, OSError) as error:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            raise CarlaFailure(f"the client {ending_of(self.process, self.log)}") from error
        if message["kind"] == "failed":
            raise CarlaFailure(message["reason"])
        return message

    def close(self, seconds: float) -> None:
        """Give the worker this long to leave its world."""
        self.channel.end.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        stop_watched(self.process)
        self.log.close()
