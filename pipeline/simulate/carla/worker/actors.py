"""Everything that one case puts into CARLA's world, and its removal."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import carla
import numpy as np
from carla.command import DestroyActor

from .conversions import to_carla
from .script import ReplayScript, UnusableSeed
from .world import SynchronousWorld

BLUEPRINTS = {
    "sedan": ("vehicle.tesla.model3", "vehicle.lincoln.mkz_2020", "vehicle.dodge.charger_2020", "vehicle.toyota.prius"),
    "hatchback": ("vehicle.audi.a2", "vehicle.seat.leon", "vehicle.nissan.micra", "vehicle.citroen.c3"),
    "van": ("vehicle.volkswagen.t2",),
}
DROP = 0.3  # metres; spawning on the road is a collision
NEAR = 50.0  # metres from the focal paths
WALKWAY_SAMPLES = 40  # for each pedestrian


class SpawnedActors:
    """A context manager that stops and destroys all that it spawned, unless the server has failed."""

    def __init__(self, town: SynchronousWorld, script: ReplayScript, progress: Callable[[], None]) -> None:
        self.town = town
        self.script = script
        self.progress = progress
        self.library = town.world.get_blueprint_library()
        self.random = np.random.default_rng(script.seed)
        self.vehicles: dict[int, carla.Actor] = {}  # by their place in the script; a blocked one is left out
        self.walkers: list[carla.Actor] = []
        self.spawned: list[carla.Actor] = []
        self.stops = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, RuntimeError):  # each further call would wait for its time-out
            return
        self.stops.close()
        # A vehicle that has fallen out of the world is gone already, so the responses do not matter.
        self.town.client.apply_batch_sync([DestroyActor(actor.id) for actor in reversed(self.spawned)], False)
        # If the Traffic Manager's next step sees a snapshot with destroyed vehicles in it, it aborts the process.
        self.town.tick()

    def add_focal_vehicle(self, index: int) -> carla.Actor:
        vehicle = self._spawn_vehicle(index)
        if vehicle is None:
            raise UnusableSeed("spawn blocked")
        vehicle.set_simulate_physics(False)
        return vehicle

    def add_background_vehicles(self) -> None:
        """They start where the planner put them; from there the Traffic Manager drives."""
        manager = self.town.traffic_manager
        manager.set_random_device_seed(self.script.seed)
        for index in range(self.script.focal_count, len(self.script.kinds)):
            if vehicle := self._spawn_vehicle(index):
                vehicle.set_autopilot(True, manager.get_port())
                self.stops.callback(vehicle.set_autopilot, False, manager.get_port())
                manager.vehicle_percentage_speed_difference(vehicle, self.random.uniform(-10, 40))

    def add_pedestrians(self, tick: Callable[[], int]) -> None:
        if not self.script.pedestrians:
            return
        world = self.town.world
        world.set_pedestrians_seed(self.script.seed)
        found = (world.get_random_location_from_navigation() for _ in range(WALKWAY_SAMPLES * self.script.pedestrians))
        walkways = [place for place in found if place is not None]

        kinds = sorted(self.library.filter("walker.pedestrian.*"), key=lambda blueprint: blueprint.id)
        controllers = []
        for place in self._pedestrian_starts(walkways):
            if walker := self._spawn(kinds[self.random.integers(len(kinds))], carla.Transform(place, carla.Rotation())):
                self.walkers.append(walker)
                controllers.append(self._attach(self.library.find("controller.ai.walker"), np.eye(4), walker))
        tick()  # a controller can only start once its walker is in the world
        for controller in controllers:
            controller.start()
            self.stops.callback(controller.stop)
            controller.go_to_location(walkways[self.random.integers(len(walkways))])
            controller.set_max_speed(self.random.uniform(1.0, 1.8))
            self.progress()

    def add_sensor(
        self, kind: str, vehicle: carla.Actor, mount: np.ndarray, listener: Callable[[Any], None], **attributes: object
    ) -> None:
        blueprint = self.library.find(f"sensor.{kind}")
        for name, value in attributes.items():
            blueprint.set_attribute(name, str(value))
        sensor = self._attach(blueprint, mount, vehicle)
        sensor.listen(listener)
        self.stops.callback(sensor.stop)

    def _pedestrian_starts(self, walkways: list[carla.Location]) -> list[carla.Location]:
        script = self.script
        paths = script.world_from_car[:, : script.focal_count, :2, 3].reshape(-1, 2)
        near = []
        far = []
        for place in walkways:
            distance = np.linalg.norm(paths - [place.x, -place.y], axis=1).min()
            if distance > NEAR:
                far.append(place)
            elif distance > script.corridor:
                near.append(place)
        near = near[: round(script.pedestrians * script.near_share)]
        return near + far[: script.pedestrians - len(near)]

    def _spawn_vehicle(self, index: int) -> carla.Actor | None:
        blueprint = self.library.find(str(self.random.choice(BLUEPRINTS[self.script.kinds[index]])))
        blueprint.set_attribute("color", ",".join(map(str, self.script.colours[index])))
        pose = self.script.world_from_car[0, index].copy()
        pose[2, 3] += DROP
        if vehicle := self._spawn(blueprint, to_carla(pose)):
            self.vehicles[index] = vehicle
        return vehicle

    def _spawn(self, blueprint: carla.ActorBlueprint, transform: carla.Transform) -> carla.Actor | None:
        """None if something is in the way."""
        # This also swallows a time-out. The parent's deadline then passes, since only a success counts as progress.
        if actor := self.town.world.try_spawn_actor(blueprint, transform):
            self.spawned.append(actor)
            self.progress()
        return actor

    def _attach(self, blueprint: carla.ActorBlueprint, mount: np.ndarray, parent: carla.Actor) -> carla.Actor:
        actor = self.town.world.spawn_actor(blueprint, to_carla(mount), attach_to=parent)
        self.spawned.append(actor)
        self.progress()
        return actor
