"""A scenario on its way to the worker, and the worker's frames on their way back."""

from dataclasses import replace

import numpy as np

from codrive.models.paints import PAINTS
from codrive.pipeline.clips.format import FORWARD_LEFT_UP_FROM_CAMERA, Truth
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.simulate.carla.client import ClientProcess
from codrive.pipeline.simulate.carla.worker.script import ReplayScript
from codrive.pipeline.simulate.scenario import PEDESTRIAN, FilmedScenario, RoadUser, Scenario, SeedRejected

BODY_FROM_CAMERA = rigid(FORWARD_LEFT_UP_FROM_CAMERA)
POSE_TOLERANCE = 0.05  # a frame's lag is at least ten times this
STAND_INS = {"pickup": "van"}  # for the kinds of which CARLA has none that can be painted


def film_scenario(client: ClientProcess, scenario: Scenario, truth_every: int, timeout: float) -> FilmedScenario:
    cars = [replace(car, kind=STAND_INS.get(car.kind, car.kind)) for car in scenario.users]
    client.send("film", **vars(_script(scenario, cars, truth_every)))

    times, vehicles, views = scenario.world_from_camera.shape[:3]
    image_shape = (vehicles, views, scenario.height, scenario.width)
    frames = np.empty((vehicles, views, times, scenario.height, scenario.width, 3), np.uint8)
    world_from_camera = np.empty_like(scenario.world_from_camera)
    world_from_actor: list[np.ndarray] = []
    depths = []
    while (message := client.receive(timeout))["kind"] != "filmed":
        if message["kind"] == "rejected":
            raise SeedRejected(message["reason"])
        if message["kind"] == "frame":
            time = len(world_from_actor)
            frames[:, :, time] = message["colours"].reshape(*image_shape, 3)
            world_from_camera[time] = message["world_from_camera"].reshape(vehicles, views, 4, 4) @ BODY_FROM_CAMERA
            world_from_actor.append(message["world_from_actor"])
            if message["depth"] is not None:
                depths.append(message["depth"].reshape(image_shape))
    if np.abs(world_from_camera - scenario.world_from_camera).max() > POSE_TOLERANCE:
        raise SeedRejected("cameras out of step")

    users = [cars[index] for index in message["cars"]]
    users += [RoadUser(PEDESTRIAN, "") for _ in world_from_actor[0][len(users) :]]
    # A walker's origin is at its hips, and a car's need not be in its middle.
    floors, sizes = message["boxes"].swapaxes(0, 1)
    world_from_user = np.array(world_from_actor) @ rigid(np.tile(np.eye(3), (len(users), 1, 1)), floors)
    truth = Truth(np.arange(0, times, truth_every), np.stack(depths, axis=2)) if truth_every else None
    return FilmedScenario(frames, world_from_camera, tuple(users), sizes, world_from_user, truth)


def _script(scenario: Scenario, cars: list[RoadUser], truth_every: int) -> ReplayScript:
    car_from_world = np.linalg.inv(scenario.world_from_user[0, 0])
    half_angles = np.arctan(scenario.width / 2 / scenario.intrinsics[:, 0, 0])
    return ReplayScript(
        weather=scenario.weather,
        seed=scenario.seed,
        focal_count=scenario.world_from_camera.shape[1],
        kinds=[car.kind for car in cars],
        colours=[PAINTS[car.paint] for car in cars],
        world_from_car=scenario.world_from_user,
        car_from_camera=car_from_world @ scenario.world_from_camera[0, 0] @ BODY_FROM_CAMERA.T,
        fields_of_view=np.degrees(2 * half_angles).round(6).tolist(),
        height=scenario.height,
        width=scenario.width,
        truth_every=truth_every,
        pedestrians=scenario.background.pedestrians,
        near_share=scenario.background.near_share,
        corridor=scenario.background.corridor,
    )
