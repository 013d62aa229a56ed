"""Everything that one case puts into CARLA's world, and its removal."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, cast

import carla
import numpy as np

from codrive.pipeline.simulate.carla.conversions import to_carla
from codrive.pipeline.simulate.scenario import PAINTS, PEDESTRIAN, Car, Rejected, Scenario

BLUEPRINTS = {
    "sedan": ("vehicle.tesla.model3", "vehicle.lincoln.mkz_2020", "vehicle.dodge.charger_2020", "vehicle.toyota.prius"),
    "hatchback": ("vehicle.audi.a2", "vehicle.seat.leon", "vehicle.nissan.micra", "vehicle.citroen.c3"),
    "van": ("vehicle.volkswagen.t2",),
}
DROP = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0.3], [0, 0, 0, 0]])  # spawning on the road is a collision
NEAR = 50.0  # metres from the focal paths
WALKWAY_SAMPLES = 40  # for each pedestrian


class Cast:
    """A context manager. Whatever happens, all that it spawned is stopped and destroyed."""

    def __init__(self, world: carla.World, scenario: Scenario) -> None:
        self.world, self.scenario, self.library = world, scenario, world.get_blueprint_library()
        self.random = np.random.default_rng(scenario.seed)
        self.actors: list[tuple[Car, carla.Actor]] = []  # focal vehicles first
        self.undo = ExitStack()
        self.lost = False

    def __enter__(self) -> "Cast":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.undo.close()

    def focal_vehicle(self, index: int) -> carla.Actor:
        vehicle = self._vehicle(self.scenario.cars[index], index)
        if vehicle is None:
            raise Rejected("spawn blocked")
        vehicle.set_simulate_physics(False)
        return vehicle

    def background_vehicles(self, manager: carla.TrafficManager) -> None:
        """They start where the planner put them; from there the Traffic Manager drives."""
        manager.set_random_device_seed(self.scenario.seed)
        for index in range(self.scenario.world_from_camera.shape[1], len(self.scenario.cars)):
            car = self.scenario.cars[index]
            if vehicle := self._vehicle(car if car.kind in BLUEPRINTS else Car("van", car.paint), index):
                cast(carla.Vehicle, vehicle).set_autopilot(True, manager.get_port())
                manager.vehicle_percentage_speed_difference(vehicle, self.random.uniform(-10, 40))

    def pedestrians(self, tick: Callable[[], int]) -> None:
        background = self.scenario.background
        if not background.pedestrians:
            return
        self.world.set_pedestrians_seed(self.scenario.seed)
        paths = self.scenario.world_from_car[:, : self.scenario.world_from_camera.shape[1], :2, 3].reshape(-1, 2)
        found = (
            self.world.get_random_location_from_navigation() for _ in range(WALKWAY_SAMPLES * background.pedestrians)
        )
        places = [
            (np.linalg.norm(paths - [place.x, -place.y], axis=1).min(), place) for place in found if place is not None
        ]
        near = [place for distance, place in places if background.corridor < distance <= NEAR]
        near = near[: round(background.pedestrians * background.near_share)]
        far = [place for distance, place in places if distance > NEAR][: background.pedestrians - len(near)]

        kinds = sorted(self.library.filter("walker.pedestrian.*"), key=lambda blueprint: blueprint.id)
        controllers = []
        for place in near + far:
            if walker := self._spawn(kinds[self.random.integers(len(kinds))], carla.Transform(place, carla.Rotation())):
                self.actors.append((Car(PEDESTRIAN, ""), walker))
                controllers.append(self._attach(self.library.find("controller.ai.walker"), np.eye(4), walker))
        tick()  # a controller can only start once its walker is in the world
        for controller in cast(list[carla.WalkerAIController], controllers):
            controller.start()
            self._later(controller.stop)
            controller.go_to_location(places[self.random.integers(len(places))][1])
            controller.set_max_speed(self.random.uniform(1.0, 1.8))

    def sensor(
        self, kind: str, vehicle: carla.Actor, mount: np.ndarray, listener: Callable[[Any], None], **attributes: object
    ) -> None:
        blueprint = self.library.find(f"sensor.{kind}")
        for name, value in attributes.items():
            blueprint.set_attribute(name, str(value))
        sensor = cast(carla.Sensor, self._attach(blueprint, mount, vehicle))
        sensor.listen(listener)
        self._later(sensor.stop)

    def _vehicle(self, car: Car, index: int) -> carla.Actor | None:
        blueprint = self.library.find(str(self.random.choice(BLUEPRINTS[car.kind])))
        blueprint.set_attribute("color", ",".join(map(str, PAINTS[car.paint])))
        if vehicle := self._spawn(blueprint, to_carla(self.scenario.world_from_car[0, index] + DROP)):
            self.actors.append((car, vehicle))
        return vehicle

    def _spawn(self, blueprint: carla.ActorBlueprint, transform: carla.Transform) -> carla.Actor | None:
        if actor := self.world.try_spawn_actor(blueprint, transform):
            self._later(actor.destroy)
        return actor

    def _attach(self, blueprint: carla.ActorBlueprint, mount: np.ndarray, parent: carla.Actor) -> carla.Actor:
        actor = self.world.spawn_actor(blueprint, to_carla(mount), attach_to=parent)
        self._later(actor.destroy)
        return actor

    def _later(self, step: Callable[[], object]) -> None:
        # On a dead server each call would wait for its time-out, so the first failure ends the clean-up.
        def unless_lost() -> None:
            if not self.lost:
                self.lost = True
                with suppress(RuntimeError):
                    step()
                    self.lost = False

        self.undo.callback(unless_lost)
