"""One CARLA server behind the simulator interface. A server that fails is replaced, and the work tried again."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import carla

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.params.simulation import Carla, Style
from codrive.pipeline.runner.units import worker_slot
from codrive.pipeline.simulate.carla.server import HOST, PORTS_PER_WORKER, TRAFFIC_MANAGER, Server
from codrive.pipeline.simulate.carla.take import Take
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.opendrive import parse_opendrive
from codrive.pipeline.simulate.scenario import Footage, Rejected, Scenario

TRIES = 3
MOST_LOADS = 8  # for one server: each load of a world leaks memory
Result = TypeVar("Result")


class CarlaSimulator:
    focal_kinds: tuple[str, ...] = ("sedan", "hatchback")  # in a van the cameras would be inside the cabin

    def __init__(self, settings: Carla, maps: set[str]) -> None:
        self.settings, self.maps = settings, maps
        self.own_port = settings.first_port + PORTS_PER_WORKER * worker_slot()
        self.server: Server | None = None
        self.client: carla.Client | None = None
        self.world: carla.World | None = None
        self.manager: carla.TrafficManager | None = None
        self.town = ""
        self.cases = self.loads = 0

    def load(self, town: str, style: Style) -> LaneGraph:
        if town != self.town:
            self._leave_world()
            self.town = town
            try:
                text = self._surviving(lambda client, world, manager: world.get_map().to_opendrive())
                self.graph = parse_opendrive(text, town)
            except RuntimeError as error:
                raise UserError(f"CARLA could not load {town} in {TRIES} tries: {error}") from error
        return self.graph

    def film(self, scenario: Scenario, truth_every: int) -> Footage:
        # Servers also fail after some thousands of sensors have been spawned.
        if self.server and (self.cases >= self.settings.restart_every or self.loads > MOST_LOADS):
            self.close()
        self.cases += 1
        try:
            return self._surviving(
                lambda client, world, manager: Take(client, world, manager, scenario, self.settings.timeout).film(
                    truth_every
                )
            )
        except RuntimeError as error:
            self._surviving(lambda *_: None)  # if no server starts at all, another seed will not help
            raise Rejected("server failure") from error

    def close(self) -> None:
        self._leave_world()
        self.client = None
        if self.server:
            self.server.stop()
            self.server = None

    def _surviving(self, work: Callable[[carla.Client, carla.World, carla.TrafficManager], Result]) -> Result:
        for attempt in range(1, TRIES + 1):
            try:
                client = self.client or self._connect()
                if self.world is None or self.manager is None:
                    self.world, self.manager = self._enter_world(client)
                return work(client, self.world, self.manager)
            except RuntimeError as error:  # all of the client's errors are of this class
                self.close()
                if attempt == TRIES:
                    raise
                say(f"CARLA failed, and is started again: {error}")
        raise AssertionError

    def _connect(self) -> carla.Client:
        host, port = HOST, self.own_port
        if self.settings.attach:
            host, _, text = self.settings.attach[worker_slot()].rpartition(":")
            port = int(text)
        else:
            self.server = Server(self.settings, port)
        deadline = time.monotonic() + self.settings.startup_timeout
        while True:
            try:
                # A client that has once failed to connect does not try again, so each try takes a new one.
                client = carla.Client(host, port)
                client.set_timeout(min(5.0, self.settings.timeout))
                version = client.get_server_version()
                break
            except RuntimeError:
                if self.server:
                    self.server.check_running()
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)
        client.set_timeout(self.settings.timeout)
        if missing := self.maps - {path.rpartition("/")[2] for path in client.get_available_maps()}:
            raise UserError(
                f"CARLA {version} at {host}:{port} lacks {', '.join(sorted(missing))}. Import its additional maps."
            )
        self.client, self.cases, self.loads = client, 0, 0
        return client

    def _enter_world(self, client: carla.Client) -> tuple[carla.World, carla.TrafficManager]:
        """Always a fresh world: an aborted client leaves its actors in the old one."""
        client.set_timeout(self.settings.startup_timeout)
        self.world = client.load_world(self.town)
        client.set_timeout(self.settings.timeout)
        self.loads += 1
        _set_step(self.world, 1 / RATE)
        manager = client.get_trafficmanager(self.own_port + TRAFFIC_MANAGER)
        manager.set_synchronous_mode(True)
        return self.world, manager

    def _leave_world(self) -> None:
        """A server left in synchronous mode would wait for ever."""
        world, manager, self.world, self.manager = self.world, self.manager, None, None
        with suppress(RuntimeError):
            if world:
                _set_step(world, None)
        with suppress(RuntimeError):
            if manager:
                manager.set_synchronous_mode(False)
                manager.shut_down()


def _set_step(world: carla.World, seconds: float | None) -> None:
    settings = world.get_settings()
    settings.synchronous_mode, settings.fixed_delta_seconds = seconds is not None, seconds
    world.apply_settings(settings)
