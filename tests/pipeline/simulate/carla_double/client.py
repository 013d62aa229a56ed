import itertools
import os
import random
import socket
import threading
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np

from tests.pipeline.simulate.carla_double.cameras import compose, photograph

WALKERS = ["walker.pedestrian.0001", "walker.pedestrian.0002"]


def folder():
    return Path(os.environ["CARLA_DOUBLE"])


def happens(fault):
    try:
        (folder() / fault).unlink()
    except FileNotFoundError:
        return False
    return True


class Client:
    def __init__(self, host, port):
        assert host == "127.0.0.1"
        self.port, self.timeout, self.world = port, 5.0, None

    def call(self, request=b"ping"):
        try:
            with socket.create_connection(("127.0.0.1", self.port), self.timeout) as connection:
                connection.sendall(request)
                if connection.recv(2) != b"ok":
                    raise ConnectionError
        except OSError:
            raise RuntimeError(f"time-out of {1000 * self.timeout:.0f}ms while waiting for the simulator") from None

    def set_timeout(self, seconds):
        self.timeout = seconds

    def get_server_version(self):
        self.call()
        return "0.9.16"

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/{path.stem}" for path in folder().glob("*.xodr")]

    def load_world(self, name):
        self.call()
        self.world = Client.last_world = World(self, folder() / f"{name}.xodr")
        return self.world

    def get_trafficmanager(self, port):
        self.world.manager = TrafficManager(port)
        return self.world.manager

    def apply_batch_sync(self, commands, do_tick):
        self.call()
        for command in commands:
            actor = self.world.actors[command.actor_id]
            assert not actor.physics, "physics would move the vehicle off its path"
            actor.next_transform = carla.Transform(command.transform.location, command.transform.rotation)
        return [SimpleNamespace(error="") for _ in commands]


class TrafficManager:
    def __init__(self, port):
        self.port, self.synchronous = port, False

    def get_port(self):
        return self.port

    def set_synchronous_mode(self, on):
        self.synchronous = on

    def set_random_device_seed(self, seed):
        self.seed = seed

    def vehicle_percentage_speed_difference(self, actor, percentage):
        actor.speed = 8 * (1 - percentage / 100)

    def shut_down(self):
        self.port = None


class Blueprint:
    def __init__(self, id):
        self.id, self.attributes = id, {}

    def set_attribute(self, name, value):
        assert isinstance(value, str)
        self.attributes[name] = value


class Actor:
    """Vehicle, walker, controller and sensor in one."""

    def __init__(self, world, blueprint, transform, parent):
        self.world, self.type_id, self.attributes, self.parent = world, blueprint.id, dict(blueprint.attributes), parent
        self.id, self.born = next(world.ids), world.frame
        self.transform = self.next_transform = transform
        self.physics, self.driving, self.listener, self.speed = True, False, None, 0.0

    def get_transform(self):
        return compose(self.parent.transform, self.transform) if self.parent else self.transform

    def set_simulate_physics(self, on):
        self.physics = on

    def set_autopilot(self, on, port):
        assert port == self.world.manager.port, "this would hand the vehicle to another server's Traffic Manager"
        assert self.world.manager.synchronous
        self.driving = on

    def listen(self, listener):
        self.listener = listener

    def start(self):
        assert self.world.frame > self.born, "the walker is not in the world before a tick"
        self.parent.driving = True

    def go_to_location(self, place):
        assert isinstance(place, carla.Location)

    def set_max_speed(self, speed):
        self.parent.speed = speed

    def stop(self):
        self.listener = None

    def destroy(self):
        self.world.client.call()
        assert self.listener is None, "a sensor must be stopped first"
        del self.world.actors[self.id]
        return True


class World:
    def __init__(self, client, path):
        self.client, self.path, self.map = client, path, carla.Map(path.stem, path.read_text())
        self.settings, self.actors, self.ids = carla.WorldSettings(), {}, itertools.count(1)
        self.frame = random.randrange(10**6)

    def get_map(self):
        return self.map

    def get_settings(self):
        return carla.WorldSettings(self.settings.synchronous_mode, False, self.settings.fixed_delta_seconds or 0.0)

    def apply_settings(self, settings):
        self.client.call()
        self.settings = settings

    def set_weather(self, weather):
        self.weather = weather

    def get_blueprint_library(self):
        return SimpleNamespace(
            find=Blueprint, filter=lambda pattern: [Blueprint(id) for id in WALKERS if fnmatch(id, pattern)]
        )

    def set_pedestrians_seed(self, seed):
        self.walkways, self.waypoints = random.Random(seed), self.map.generate_waypoints(10.0)

    def get_random_location_from_navigation(self):
        transform = self.walkways.choice(self.waypoints).transform
        return carla.Location(transform.location + transform.get_right_vector() * 6)

    def try_spawn_actor(self, blueprint, transform):
        taken = (
            actor.transform.location.distance(transform.location) < 2
            for actor in self.actors.values()
            if not actor.parent
        )
        return None if any(taken) else self.spawn_actor(blueprint, transform)

    def spawn_actor(self, blueprint, transform, attach_to=None):
        self.client.call()
        actor = Actor(self, blueprint, transform, attach_to)
        self.actors[actor.id] = actor
        return actor

    def tick(self, seconds):
        assert self.settings.synchronous_mode
        assert self.settings.fixed_delta_seconds == 0.1
        self.frame += 1
        sensors = [actor for actor in self.actors.values() if actor.listener]
        mid_case = bool(sensors) and self.frame == sensors[0].born + 13
        self.client.call(
            b"crash" if mid_case and happens("crash") else b"hang" if mid_case and happens("hang") else b"tick"
        )
        if mid_case and happens("abort"):
            os.abort()
        if mid_case and happens("collide"):
            next(sensor for sensor in sensors if "collision" in sensor.type_id).listener(
                SimpleNamespace(frame=self.frame)
            )

        lag = (folder() / "lag").exists()  # as if images showed the world before the tick
        cameras = [sensor for sensor in sensors if "camera" in sensor.type_id]
        pictures = photograph(self, cameras) if lag else None
        for actor in self.actors.values():
            if actor.driving:
                step = actor.transform.get_forward_vector() * (0.1 * actor.speed)
                actor.next_transform = carla.Transform(
                    carla.Location(actor.transform.location + step), actor.transform.rotation
                )
            actor.transform = actor.next_transform
        for camera, pixels in zip(cameras, pictures or photograph(self, cameras), strict=True):
            if not (mid_case and happens("drop")):
                bgra = np.dstack([pixels[..., ::-1], np.full(pixels.shape[:2], 255, np.uint8)])
                image = SimpleNamespace(
                    frame=self.frame,
                    transform=camera.get_transform(),
                    height=len(bgra),
                    width=bgra.shape[1],
                    raw_data=bgra.tobytes(),
                )
                threading.Timer(random.uniform(0, 0.02), camera.listener, [image]).start()  # late, and out of order
        return self.frame
