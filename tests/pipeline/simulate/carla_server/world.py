"""The server's state, and a method for each of the client's calls. A call without a method is acknowledged."""

import os
import struct
import time

import msgpack
import numpy as np

from tests.pipeline.simulate.carla_server import actors
from tests.pipeline.simulate.carla_server.pictures import photograph
from tests.pipeline.simulate.carla_server.transport import Refusal, response
from tests.pipeline.simulate.carla_server.walkways import navigation_mesh

# Synchronous, no rendering, the fixed step, then substeps, culling and streaming.
DEFAULT_SETTINGS = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]
WORLD_STREAM = 1
SENSOR_TYPES = {"sensor.other.collision": 0, "sensor.camera.depth": 1, "sensor.camera.rgb": 13, "world": 17}
DESTROY, VEHICLE_CONTROL, TRANSFORM, WALKER_STATE = 1, 2, 6, 7  # commands in a batch
FAULT_FRAME = 13  # of a case's camera frames, past its warm-up


class World:
    def __init__(self, folder, transport, log):
        self.folder = folder
        self.transport = transport
        self.log = log
        self.frame = 100
        self.episode = 0
        self.last_id = 10
        self.pending_ticks = 0
        self.next_town = min(folder.glob("*.xodr")).stem
        self._load()

    @property
    def synchronous(self):
        return self.settings[0]

    def call(self, name, arguments):
        if name == "apply_batch":
            return [response(self._command, *command) for (command,) in arguments[0]]
        return response(getattr(self, name, lambda *_: None), *arguments)

    def step(self):
        self.pending_ticks = max(self.pending_ticks - 1, 0)
        self.frame += 1
        if self.next_town:
            self._load()
        seconds = self.settings[2][1] if self.settings[2][0] else 0.02
        for actor in self.actors.values():
            actor.drive(seconds)
        header = struct.pack("<Qdf3ii", self.episode, time.time(), seconds, 0, 0, 0, self.map_changed)
        states = b"".join(actor.packed_state() for actor in self.actors.values())
        self._send(WORLD_STREAM, "world", np.eye(4), header + states)
        self.map_changed = False
        self._run_sensors()

    def _load(self):
        self.town = self.folder / f"{self.next_town}.xodr"
        self.next_town = None
        self.episode += 1
        self.map_changed = True
        self.settings = DEFAULT_SETTINGS
        self.actors = {}
        self.earlier_poses = {}
        self.camera_frames = 0
        print("loaded", self.town.stem, file=self.log)

    def _run_sensors(self):
        self.camera_frames = self.camera_frames + 1 if self._find("sensor.camera") else 0
        if self._fault("crash"):
            os._exit(139)
        if self._fault("hang"):
            time.sleep(900)
        if self._fault("drop"):
            return
        if self._fault("collide"):
            sensor = self._find("sensor.other.collision")[0]
            event = [self._row(sensor.parent), self._row(self._find("vehicle")[-1]), [1.0, 0.0, 0.0]]
            self._send(sensor.id, sensor.blueprint, sensor.pose, msgpack.packb(event))
        poses = {actor.id: actor.pose for actor in self.actors.values()}
        shown = poses | self.earlier_poses if (self.folder / "lag").exists() else poses
        self.earlier_poses = poses
        for kind in ("sensor.camera.rgb", "sensor.camera.depth"):
            if cameras := self._find(kind):
                bodies = photograph(self.town, self._find("vehicle"), cameras, shown)
                for camera, body in zip(cameras, bodies, strict=True):
                    self._send(camera.id, kind, camera.pose, body)

    def _fault(self, name):
        """Each happens once."""
        happens = self.camera_frames == FAULT_FRAME and (self.folder / name).exists()
        if happens:
            (self.folder / name).unlink()
        return happens

    def _send(self, stream, kind, pose, body):
        header = struct.pack("<QQd", SENSOR_TYPES[kind], self.frame, self.frame / 10) + actors.packed_transform(pose)
        self.transport.publish(stream, header + body)

    def _find(self, prefix):
        return [actor for actor in self.actors.values() if actor.blueprint.startswith(prefix)]

    def _row(self, actor):
        token = self.transport.token(actor.id) if actor.blueprint.startswith("sensor") else b""
        return [actor.id, actor.parent.id if actor.parent else 0, actor.description, actors.BOUNDING_BOX, b"", token]

    def _command(self, kind, arguments):
        id, *rest = arguments
        if id not in self.actors:
            raise Refusal(f"actor {id} not found")
        if kind == DESTROY:
            del self.actors[id]
        elif kind == VEHICLE_CONTROL:
            self.actors[id].control = rest[0][:3]
        elif kind in (TRANSFORM, WALKER_STATE):
            self.actors[id].local_pose = actors.as_matrix(rest[0])
        return id

    def version(self):
        return "0.9.16"

    def tick_cue(self):
        self.pending_ticks += 1
        return self.frame + self.pending_ticks

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/{path.stem}" for path in self.folder.glob("*.xodr")]

    def load_new_episode(self, town, *_):
        self.next_town = town
        self.settings = DEFAULT_SETTINGS

    def get_episode_info(self):
        return [self.episode, [self.transport.token(WORLD_STREAM)]]

    def get_episode_settings(self):
        return self.settings

    def set_episode_settings(self, settings):
        self.settings = settings
        print("synchronous" if self.synchronous else "free", "with", len(self.actors), "actors", file=self.log)
        return self.frame

    def get_map_info(self):
        return [f"Carla/Maps/{self.town.stem}", []]

    def get_map_data(self):
        return self.town.read_text()

    def get_required_files(self, folder):
        return [f"Carla/Maps/Nav/{self.town.stem}.bin"] if folder == "Nav" else []

    def request_file(self, _name):
        return navigation_mesh()

    def get_actor_definitions(self):
        return actors.definitions()

    def spawn_actor(self, description, transform, parent=0, *_):
        self.last_id += 1
        actor = actors.Actor(self.last_id, description, actors.as_matrix(transform), self.actors.get(parent))
        self.actors[actor.id] = actor
        return self._row(actor)

    spawn_actor_with_parent = spawn_actor

    def get_actors_by_id(self, ids):
        return [self._row(self.actors[id]) for id in ids if id in self.actors]

    def get_actor_bounding_box(self, _id):
        return actors.BOUNDING_BOX

    def get_sensor_token(self, stream):
        return [self.transport.token(stream)]

    def get_weather_parameters(self):
        return [0.0] * 14

    def query_lights_state(self, *_):
        return []

    get_vehicle_light_states = query_lights_state

    def is_traffic_manager_running(self, _port):
        return False

    def add_traffic_manager_running(self, *_):
        return True

    destroy_traffic_manager = add_traffic_manager_running
