"""Blueprints, and what is spawned from them. Everything here is in Unreal's left-handed frame."""

import struct
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

INTEGER, FLOAT, COLOUR = 2, 3, 5  # types of attribute
CARS = (
    "tesla.model3 lincoln.mkz_2020 dodge.charger_2020 toyota.prius audi.a2 seat.leon nissan.micra citroen.c3 "
    "volkswagen.t2"
)
LENS = {"image_size_x": (INTEGER, "800"), "image_size_y": (INTEGER, "600"), "fov": (FLOAT, "90")}
BLUEPRINTS = {f"vehicle.{name}": {"color": (COLOUR, "0,0,0")} for name in CARS.split()} | {
    "sensor.camera.rgb": LENS,
    "sensor.camera.depth": LENS,
    "sensor.other.collision": {},
    "walker.pedestrian.0001": {},
    "controller.ai.walker": {},
}
BOUNDING_BOX = [[0.0, 0.0, 0.7], [2.3, 1.0, 0.7], [0.0, 0.0, 0.0]]
SPEED_LIMIT = 30.0  # km/h
WHEELBASE = 2.8


def definitions():
    return [
        [
            number,
            name,
            name.replace(".", ","),
            [[key, kind, value, [value], True, False] for key, (kind, value) in attributes.items()],
        ]
        for number, (name, attributes) in enumerate(BLUEPRINTS.items(), start=1)
    ]


def as_matrix(transform):
    location, (pitch, yaw, roll) = transform
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("ZYX", [yaw, -pitch, -roll], degrees=True).as_matrix()
    matrix[:3, 3] = location
    return matrix


def packed_transform(matrix):
    yaw, pitch, roll = Rotation.from_matrix(matrix[:3, :3]).as_euler("ZYX", degrees=True)
    return struct.pack("<6f", *matrix[:3, 3], -pitch, yaw, -roll)


@dataclass
class Actor:
    id: int
    description: list
    local_pose: np.ndarray
    parent: Actor | None
    control: tuple[float, float, float] | None = None  # throttle, steering and brake
    speed: float = 0.0

    @property
    def blueprint(self):
        return self.description[1]

    @property
    def attributes(self):
        return {name: value for name, _, value in self.description[2]}

    @property
    def pose(self):
        return self.parent.pose @ self.local_pose if self.parent else self.local_pose

    def drive(self, seconds):
        """A bicycle model on level ground, for the Traffic Manager to steer."""
        if self.control is None:
            return
        throttle, steering, brake = self.control
        self.speed = max(0.0, self.speed + (5 * throttle - 8 * brake) * seconds)
        distance = self.speed * seconds
        turn = np.degrees(distance * np.tan(steering) / WHEELBASE)
        self.local_pose = self.local_pose @ as_matrix([[distance, 0, 0], [0, turn, 0]])
        self.local_pose[2, 3] = 0

    def packed_state(self):
        """Id, `active`, the pose, the velocity, and among a vehicle's details its speed limit."""
        velocity = struct.pack("<3f24x", *self.speed * self.pose[:3, 0])
        details = struct.pack("<19xf31x", SPEED_LIMIT)
        return struct.pack("<IB", self.id, 1) + packed_transform(self.pose) + velocity + details
