"""One scenario replayed in CARLA: place the vehicles, tick once, take that frame from every camera."""

from dataclasses import dataclass

import carla
import numpy as np
from carla.command import ApplyTransform

from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, Truth
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.simulate.carla import conversions
from codrive.pipeline.simulate.carla.cast import Cast
from codrive.pipeline.simulate.carla.sensors import Inbox
from codrive.pipeline.simulate.scenario import Footage, Rejected, Scenario

WARM_UP = 10  # ticks for exposure to settle and for the traffic to land
BODY_FROM_CAMERA = rigid(FORWARD_LEFT_UP_FROM_CAMERA)
POSE_TOLERANCE = 0.05  # a frame's lag is at least ten times this


@dataclass(frozen=True)
class Take:
    client: carla.Client
    world: carla.World
    manager: carla.TrafficManager
    scenario: Scenario
    timeout: float

    def film(self, truth_every: int) -> Footage:
        scenario = self.scenario
        times, vehicles, views = scenario.world_from_camera.shape[:3]
        frames = np.empty((vehicles, views, times, scenario.height, scenario.width, 3), np.uint8)
        truth_frames = np.arange(0, times, truth_every) if truth_every else np.arange(0)
        depth = np.empty((vehicles, views, len(truth_frames), scenario.height, scenario.width), np.float32)
        world_from_camera, world_from_actor = np.empty_like(scenario.world_from_camera), []
        collisions: list[carla.CollisionEvent] = []

        self.world.set_weather(getattr(carla.WeatherParameters, scenario.weather))
        with Cast(self.world, scenario) as cast:
            focal = [cast.focal_vehicle(index) for index in range(vehicles)]
            cast.background_vehicles(self.manager)
            cast.pedestrians(lambda: self._tick(focal, 0))
            for vehicle in focal:
                cast.sensor("other.collision", vehicle, np.eye(4), collisions.append)
            colour_cameras = self._cameras(cast, focal, "rgb")
            depth_cameras = self._cameras(cast, focal, "depth") if truth_every else {}
            warm = max(self._tick(focal, 0) for _ in range(WARM_UP))

            for time in range(times):
                frame = self._tick(focal, time)
                for place, inbox in colour_cameras.items():
                    image = inbox.take(frame, self.timeout)
                    frames[place][time] = conversions.colours(image)
                    world_from_camera[time][place] = conversions.from_carla(image.transform) @ BODY_FROM_CAMERA
                for place, inbox in depth_cameras.items():
                    image = inbox.take(frame, self.timeout)
                    if time % truth_every == 0:
                        depth[place][time // truth_every] = conversions.depth(image)
                world_from_actor.append([conversions.from_carla(actor.get_transform()) for _, actor in cast.actors])
                if any(event.frame > warm for event in collisions):
                    raise Rejected("collision")
        if np.abs(world_from_camera - scenario.world_from_camera).max() > POSE_TOLERANCE:
            raise Rejected("cameras out of step")
        truth = Truth(truth_frames, depth) if truth_every else None
        return Footage(
            frames, world_from_camera, tuple(car for car, _ in cast.actors), np.array(world_from_actor), truth
        )

    def _tick(self, focal: list[carla.Actor], time: int) -> int:
        poses = self.scenario.world_from_car[time]
        # Unlike `set_transform`, this returns only when the server has moved them.
        moves = [ApplyTransform(vehicle.id, conversions.to_carla(poses[index])) for index, vehicle in enumerate(focal)]
        for response in self.client.apply_batch_sync(moves, False):
            if response.error:
                raise RuntimeError(response.error)
        return self.world.tick(self.timeout)

    def _cameras(self, cast: Cast, focal: list[carla.Actor], kind: str) -> dict[tuple[int, int], Inbox]:
        scenario = self.scenario
        mounts = np.linalg.inv(scenario.world_from_car[0, 0]) @ scenario.world_from_camera[0, 0] @ BODY_FROM_CAMERA.T
        lens: dict[str, object] = {
            "image_size_x": scenario.width,
            "image_size_y": scenario.height,
            "fov": round(float(np.degrees(2 * np.arctan(scenario.width / 2 / scenario.intrinsics[0, 0]))), 6),
        }
        inboxes = {(vehicle, view): Inbox() for vehicle in range(len(focal)) for view in range(len(mounts))}
        for (vehicle, view), inbox in inboxes.items():
            cast.sensor(f"camera.{kind}", focal[vehicle], mounts[view], inbox.put, **lens)
        return inboxes
