"""CARLA behind the simulator interface. On any failure the client and its server are replaced, and the work redone."""

from collections.abc import Callable

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.params.simulation import Carla, Style
from codrive.pipeline.runner.units import worker_slot
from codrive.pipeline.simulate.carla.client import ClientProcess
from codrive.pipeline.simulate.carla.environment import client_python
from codrive.pipeline.simulate.carla.filming import film_scenario
from codrive.pipeline.simulate.carla.server import HOST, PORTS_PER_WORKER, TRAFFIC_MANAGER, CarlaFailure, CarlaServer
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.opendrive import parse_opendrive
from codrive.pipeline.simulate.scenario import FilmedScenario, Scenario, SeedRejected

TRIES = 3
MOST_LOADS = 8  # for one server: each load of a world leaks memory


class CarlaSimulator:
    focal_kinds: tuple[str, ...] = ("sedan", "hatchback")  # in a van the cameras would be inside the cabin
    replays_everyone = False

    def __init__(self, settings: Carla, maps: set[str]) -> None:
        self.settings = settings
        self.maps = maps
        self.python = client_python(settings.environment)
        self.own_port = settings.first_port + PORTS_PER_WORKER * worker_slot()
        self.server: CarlaServer | None = None
        self.client: ClientProcess | None = None
        self.town = ""
        self.opendrive = ""
        # On this server:
        self.cases = 0
        self.loads = 0

    def load(self, town: str, style: Style, varied: bool = False) -> LaneGraph:
        if town != self.town:
            self._end_client(self.settings.timeout)
            self.town = town
            self._require_world()
            self.graph = parse_opendrive(self.opendrive, town)
        return self.graph

    def film(self, scenario: Scenario, truth_every: int) -> FilmedScenario:
        # Servers also fail after some thousands of sensors have been spawned.
        if self.server and (self.cases >= self.settings.restart_every or self.loads > MOST_LOADS):
            self.close()
        try:
            return self._with_retries(
                lambda client: film_scenario(client, scenario, truth_every, self.settings.timeout)
            )
        except CarlaFailure as error:
            self._require_world()  # if no server starts at all, another seed will not help
            raise SeedRejected("server failure") from error
        finally:
            self.cases += 1

    def close(self) -> None:
        self._end_client(self.settings.timeout)
        self._end_server()

    def _require_world(self) -> None:
        try:
            self._with_retries(lambda _: None)
        except CarlaFailure as error:
            raise UserError(
                f"CARLA could not load {self.town} in {TRIES} tries: {error}\n"
                "Check the server and runtime.carla with `codrive doctor`."
            ) from error

    def _with_retries[Result](self, work: Callable[[ClientProcess], Result]) -> Result:
        for _ in range(TRIES - 1):
            try:
                return self._try_once(work)
            except CarlaFailure as error:
                say(f"CARLA failed, and is started again: {error}")
        return self._try_once(work)

    def _try_once[Result](self, work: Callable[[ClientProcess], Result]) -> Result:
        try:
            return work(self.client or self._start_client())
        except CarlaFailure:
            self._end_client(0)
            self._end_server()
            raise

    def _start_client(self) -> ClientProcess:
        settings = self.settings
        if settings.attach:
            host, _, port = settings.attach[worker_slot()].rpartition(":")
        else:
            host = HOST
            port = str(self.own_port)
            self.server = self.server or CarlaServer(settings, self.own_port)
        self.client = client = ClientProcess(self.python, self.server)
        client.send(
            "connect",
            host=host,
            port=int(port),
            traffic_manager_port=self.own_port + TRAFFIC_MANAGER,
            step=1 / RATE,
            timeout=settings.timeout,
            startup_timeout=settings.startup_timeout,
        )
        # A server that has already loaded a town has no starting to do.
        greeting = client.receive(settings.timeout if self.server and self.loads else settings.startup_timeout)
        if missing := self.maps - set(greeting["maps"]):
            raise UserError(
                f"CARLA {greeting['version']} at {host}:{port} lacks {', '.join(sorted(missing))}. "
                f"It has {', '.join(sorted(greeting['maps']))}.\n"
                "Import CARLA's AdditionalMaps package (see docs/simulation.md), or name other towns."
            )
        client.send("load", town=self.town)
        self.opendrive = client.receive(settings.startup_timeout)["opendrive"]
        self.loads += 1
        return client

    def _end_client(self, seconds: float) -> None:
        if self.client:
            self.client.close(seconds)
            self.client = None

    def _end_server(self) -> None:
        if self.server:
            self.server.stop()
            self.server = None
        self.cases = 0
        self.loads = 0
