"""The double's pictures. Poses come from the real client's direction vectors, not from the code under test."""

import math
from functools import cache

import carla
import numpy as np

from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.scenario import PAINTS, WEATHERS, Car, Scenario

renderer = cache(BuiltinSimulator)


def compose(parent, child):
    matrix = np.array(parent.get_matrix()) @ np.array(child.get_matrix())
    forward, right, up = matrix[:3, :3].T
    pitch, yaw = math.atan2(forward[2], math.hypot(*forward[:2])), math.atan2(forward[1], forward[0])
    rotation = carla.Rotation(
        pitch=math.degrees(pitch), yaw=math.degrees(yaw), roll=math.degrees(math.atan2(-right[2], up[2]))
    )
    return carla.Transform(carla.Location(*matrix[:3, 3]), rotation)


def right_handed(transform, camera):
    vectors = (
        transform.get_forward_vector(),
        transform.get_right_vector(),
        transform.get_up_vector(),
        transform.location,
    )
    forward, right, up, place = (np.array([vector.x, -vector.y, vector.z]) for vector in vectors)
    axes = (right, -up, forward) if camera else (forward, -right, up)
    return np.vstack([np.column_stack([*axes, place]), [0, 0, 0, 1]])


def photograph(world, cameras):
    """An RGB picture for each camera, depth cameras' in CARLA's encoding."""
    if not cameras:
        return []
    vehicles = [actor for actor in world.actors.values() if actor.type_id.startswith("vehicle.")]
    paint_names = {",".join(map(str, colour)): name for name, colour in PAINTS.items()}
    pictures = []
    for kind in ("rgb", "depth"):
        if not (group := [camera for camera in cameras if camera.type_id.endswith(kind)]):
            continue
        width, height, fov = (float(group[0].attributes[name]) for name in ("image_size_x", "image_size_y", "fov"))
        focal = width / 2 / math.tan(math.radians(fov) / 2)
        scenario = Scenario(
            weather=next(name for name in WEATHERS if getattr(carla.WeatherParameters, name) == world.weather),
            cars=tuple(Car("sedan", paint_names[vehicle.attributes["color"]]) for vehicle in vehicles),
            world_from_car=np.array([[right_handed(vehicle.transform, camera=False) for vehicle in vehicles]]),
            world_from_camera=np.array([right_handed(camera.get_transform(), camera=True) for camera in group]).reshape(
                1, -1, 3, 4, 4
            ),
            intrinsics=np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]),
            height=int(height),
            width=int(width),
            background=None,
            seed=0,
        )
        renderer().load(str(world.path), "downtown")
        if kind == "rgb":
            images = renderer().draw(scenario)
        else:
            code = (np.minimum(renderer().truth(scenario).depth.astype(float), 1000) / 1000 * (256**3 - 1)).astype(int)
            images = np.stack([code % 256, code // 256 % 256, code // 256**2], axis=-1).astype(np.uint8)
        pictures += list(images.reshape(-1, *images.shape[-3:]))
    return pictures
