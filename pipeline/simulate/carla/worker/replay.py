"""One scenario replayed in CARLA (appendix A.1): place the vehicles, tick once, take that frame from every camera."""

from dataclasses import dataclass

import carla
import numpy as np
from carla.command import ApplyTransform

from . import conversions
from .actors import SpawnedActors
from .channel import Channel
from .script import ReplayScript, UnusableSeed
from .sensors import ImageInbox
from .world import SynchronousWorld

WARM_UP = 10  # ticks for exposure to settle and for the traffic to land


@dataclass(frozen=True)
class Replay:
    town: SynchronousWorld
    script: ReplayScript
    channel: Channel

    def film(self) -> dict[str, object]:
        """Send each frame as it is taken. Return which cars found room, and their boxes and the pedestrians'."""
        script = self.script
        collisions: list[carla.CollisionEvent] = []
        self.town.world.set_weather(getattr(carla.WeatherParameters, script.weather))
        with SpawnedActors(self.town, script, self._progress) as actors:
            focal = [actors.add_focal_vehicle(index) for index in range(script.focal_count)]
            actors.add_background_vehicles()
            actors.add_pedestrians(lambda: self._tick(focal, 0))
            road_users = [*actors.vehicles.values(), *actors.walkers]
            boxes = np.array([conversions.box(user) for user in road_users])
            for vehicle in focal:
                actors.add_sensor("other.collision", vehicle, np.eye(4), collisions.append)
            colour_cameras = self._add_cameras(actors, focal, "rgb")
            depth_cameras = self._add_cameras(actors, focal, "depth") if script.truth_every else []
            for _ in range(WARM_UP):
                last_warm_up_frame = self._tick(focal, 0)

            for time in range(len(script.world_from_car)):
                frame = self._tick(focal, time)
                images = [inbox.take(frame, self.town.timeout) for inbox in colour_cameras]
                depth_images = [inbox.take(frame, self.town.timeout) for inbox in depth_cameras]
                if any(event.frame > last_warm_up_frame for event in collisions):
                    raise UnusableSeed("collision")
                has_depth = script.truth_every and time % script.truth_every == 0
                self.channel.send(
                    "frame",
                    colours=np.array([conversions.colours(image) for image in images]),
                    depth=np.array([conversions.depth(image) for image in depth_images]) if has_depth else None,
                    world_from_camera=np.array([conversions.from_carla(image.transform) for image in images]),
                    world_from_actor=np.array([conversions.from_carla(user.get_transform()) for user in road_users]),
                )
        return {"cars": list(actors.vehicles), "boxes": boxes}

    def _progress(self) -> None:
        self.channel.send("progress")

    def _tick(self, focal: list[carla.Actor], time: int) -> int:
        poses = self.script.world_from_car[time]
        self.town.apply([ApplyTransform(car.id, conversions.to_carla(poses[index])) for index, car in enumerate(focal)])
        frame = self.town.tick()
        self._progress()
        return frame

    def _add_cameras(self, actors: SpawnedActors, focal: list[carla.Actor], kind: str) -> list[ImageInbox]:
        """Vehicle by vehicle, and view by view."""
        script = self.script
        size = {"image_size_x": script.width, "image_size_y": script.height}
        inboxes = []
        for vehicle in focal:
            for mount, field_of_view in zip(script.car_from_camera, script.fields_of_view, strict=True):
                inboxes.append(ImageInbox())
                actors.add_sensor(f"camera.{kind}", vehicle, mount, inboxes[-1].put, fov=field_of_view, **size)
        return inboxes
