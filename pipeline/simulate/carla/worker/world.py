"""Entering one of a server's towns in synchronous mode, and leaving it as it was."""

import time
from dataclasses import dataclass
from typing import Any

import carla

CONNECT_TIMEOUT = 5.0  # seconds for one try


def connect(host: str, port: int, seconds: float) -> carla.Client:
    """A server that is starting takes connections some time before it answers."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            # A client that has once failed to connect does not try again, so each try takes a new one.
            client = carla.Client(host, port)
            client.set_timeout(min(CONNECT_TIMEOUT, seconds))
            client.get_server_version()
            return client
        except RuntimeError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


@dataclass(frozen=True)
class SynchronousWorld:
    client: carla.Client
    world: carla.World
    traffic_manager: carla.TrafficManager
    timeout: float

    def set_step(self, seconds: float | None) -> None:
        """With None the server runs freely again."""
        settings = self.world.get_settings()
        settings.synchronous_mode = seconds is not None
        settings.fixed_delta_seconds = seconds
        self.world.apply_settings(settings)
        self.traffic_manager.set_synchronous_mode(seconds is not None)

    def leave(self) -> None:
        # A server that is left in synchronous mode waits for ever.
        self.set_step(None)
        self.traffic_manager.shut_down()

    def apply(self, commands: list[Any]) -> None:
        """Unlike an actor's own methods, this waits for the server and raises if it has gone."""
        for response in self.client.apply_batch_sync(commands, False):
            if response.error:
                raise RuntimeError(response.error)

    def tick(self) -> int:
        return int(self.world.tick(self.timeout))
