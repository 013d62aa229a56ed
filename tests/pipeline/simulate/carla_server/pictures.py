"""The server's camera images. Poses are converted here on their own, not by the code under test."""

import struct
from functools import cache

import numpy as np

from codrive.models.paints import PAINTS
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.scenario import RoadUser, Scenario

renderer = cache(BuiltinSimulator)
PAINT_NAMES = {",".join(map(str, colour)): name for name, colour in PAINTS.items()}


def right_handed(pose, camera):
    forward, right, up, place = pose[:3].T * [1, -1, 1]
    axes = (right, -up, forward) if camera else (forward, -right, up)
    return np.vstack([np.column_stack([*axes, place]), [0, 0, 0, 1]])


def photograph(town, vehicles, cameras, poses):
    """The body of each camera's message. All are of one kind, and each vehicle's cameras are adjacent."""
    lens = cameras[0].attributes
    width, height = int(lens["image_size_x"]), int(lens["image_size_y"])
    fovs = [float(camera.attributes["fov"]) for camera in cameras]
    lenses = [
        [[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]] for focal in width / 2 / np.tan(np.radians(fovs) / 2)
    ]
    carriers = len({camera.parent.id for camera in cameras})
    world_from_camera = np.array([right_handed(poses[camera.id], camera=True) for camera in cameras])
    scenario = Scenario(
        weather="ClearNoon",
        users=tuple(RoadUser("sedan", PAINT_NAMES[vehicle.attributes["color"]]) for vehicle in vehicles),
        world_from_user=np.array([[right_handed(poses[vehicle.id], camera=False) for vehicle in vehicles]]),
        world_from_camera=world_from_camera.reshape(1, carriers, -1, 4, 4),
        intrinsics=np.reshape(lenses, (carriers, -1, 3, 3)),
        height=height,
        width=width,
        background=None,
        seed=0,
    )
    renderer().load(str(town), "downtown")
    if cameras[0].blueprint.endswith("rgb"):
        images = renderer().draw(scenario)
    else:
        metres = np.minimum(renderer().truth(scenario).depth.astype(float), 1000)
        code = (metres / 1000 * (256**3 - 1)).astype(int)
        images = np.stack([code % 256, code // 256 % 256, code // 256**2], axis=-1).astype(np.uint8)
    blue_green_red_alpha = np.insert(images.reshape(-1, height, width, 3)[..., ::-1], 3, 255, axis=-1)
    return [
        struct.pack("<IIf", width, height, fov) + image.tobytes()
        for fov, image in zip(fovs, blue_green_red_alpha, strict=True)
    ]
