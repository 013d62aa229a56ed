"""One simulated drive past white dots, written in each dataset's format. Nothing here is shared with the readers."""

import json
import struct
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from tests.pipeline.ingest.recordings import write_video

WIDTH, HEIGHT = 480, 300
LENS = np.array([[330.0, 0, 246.3], [0, 328.0, 141.7], [0, 0, 1]])
FRONT = ("left", "center", "right")
YAWS = {"left": 50, "center": 1, "right": -48, "side_left": 90, "side_right": -90}
YAWS |= {"back_left": 110, "back": 179, "back_right": -110}
CAR_SIZE = (4.6, 1.9, 1.5)
WAYMO_DISTORTION = (0.04, -0.2, 0.001, -0.002, 0.0)


def matrix(rotation, translation):
    return np.vstack([np.c_[rotation, translation], [0, 0, 0, 1]])


def turned(yaw, pitch=0.0):
    return Rotation.from_euler("ZY", [yaw, pitch], degrees=True).as_matrix()


def wxyz(pose):
    return np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist()


@dataclass(frozen=True)
class Drive:
    origin: tuple = (41000.0, -2300.0, 0.0)
    heading: float = 130.0

    def vehicle(self, time):
        """x forward, y left, z up; 8 m/s on a left bend."""
        angle = 0.25 * time
        ahead = turned(self.heading) @ [32 * np.sin(angle), 32 * (1 - np.cos(angle)), 0]
        return matrix(turned(self.heading + np.degrees(angle), np.sin(3 * time)), self.origin + ahead)

    def mount(self, view):
        """x forward, as Waymo has it."""
        return matrix(turned(YAWS[view], 2), [1.6, YAWS[view] / 100, 1.5])

    def optical_mount(self, view):
        forward, left, up, place = self.mount(view)[:3].T
        return matrix(np.c_[-left, -up, forward], place)

    def camera(self, view, time):
        return self.vehicle(time) @ self.optical_mount(view)

    def dots(self, view):
        spots = np.array([[-9, -5, 20, 1], [9, 4.5, 20, 1], [0, -2, 25, 1], [-2, 4, 22, 1]])
        return (spots @ self.camera(view, 0.4).T)[:, :3]

    def image(self, view, time, distortion=()):
        camera_from_world = np.linalg.inv(self.camera(view, time))
        seen = self.dots(view) @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]
        pixels = cv2.projectPoints(seen, np.zeros(3), np.zeros(3), LENS, np.array(distortion or (0.0,) * 4))[0][:, 0]
        image = np.zeros((HEIGHT, WIDTH))
        for x, y in pixels:
            image += np.outer(np.exp(-((np.arange(HEIGHT) - y) ** 2) / 18), np.exp(-((np.arange(WIDTH) - x) ** 2) / 18))
        return np.repeat((255 * image.clip(0, 1)).astype(np.uint8)[..., None], 3, axis=2)

    def jpeg(self, *arguments):
        return cv2.imencode(".jpg", self.image(*arguments))[1].tobytes()


def leading_car(drive, time):
    """The middle of the floor, and the yaw, of a car on the same bend. Its yaw passes 180 degrees."""
    pose = drive.vehicle(time + 3)
    return np.array([*pose[:3, 3], np.arctan2(pose[1, 0], pose[0, 0])])


def leading_car_from(vehicle, drive, time):
    """Its centre and heading in that vehicle's frame."""
    x, y, z, yaw = leading_car(drive, time)
    seen = np.linalg.inv(vehicle) @ matrix(turned(np.degrees(yaw)), [x, y, z + CAR_SIZE[2] / 2])
    return seen[:3, 3].tolist(), float(np.arctan2(seen[1, 0], seen[0, 0]))


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=0).encode())


class Tables:
    """nuScenes' tables."""

    def __init__(self, root, version):
        self.root, self.version = root, version
        names = (
            "scene sample sample_data ego_pose sensor calibrated_sensor sample_annotation instance category attribute"
        )
        self.rows = {name: [] for name in names.split()}

    def add(self, table, **row):
        token = f"{table}{len(self.rows[table])}"
        self.rows[table].append({"token": token, **row})
        return token

    def add_camera(self, sample, channel, drive, view, times, pose_lag=0.0, **extra):
        mount = drive.optical_mount(view)
        sensor = self.add("sensor", channel=channel, modality="camera")
        placed = {"translation": mount[:3, 3].tolist(), "rotation": wxyz(mount), "camera_intrinsic": LENS.tolist()}
        calibration = self.add("calibrated_sensor", sensor_token=sensor, **placed, **extra)
        for index, time in reversed(list(enumerate(times))):
            stamp, pose = 1533151603000000 + round(time * 1e6), drive.vehicle(time - pose_lag)
            name = f"{'sweeps' if index % 6 else 'samples'}/{channel}/n015+0800__{sample}__{stamp}.jpg"
            save(self.root / name, drive.jpeg(view, time))
            ego = self.add(
                "ego_pose",
                timestamp=stamp - round(pose_lag * 1e6),
                translation=pose[:3, 3].tolist(),
                rotation=wxyz(pose),
            )
            links = {"sample_token": sample, "ego_pose_token": ego, "calibrated_sensor_token": calibration}
            self.add("sample_data", timestamp=stamp, filename=name, is_key_frame=index % 6 == 0, **links)

    def add_labels(self, scene, drive):
        """The leading car, a cone, and a bicycle without a rider, twice a second."""
        riderless = self.add("attribute", name="cycle.without_rider")
        kinds = {"vehicle.car": [], "movable_object.trafficcone": [], "vehicle.bicycle": [riderless]}
        instances = {name: self.add("instance", category_token=self.add("category", name=name)) for name in kinds}
        length, width, height = CAR_SIZE
        for time in (0, 0.5, 1, 1.5):
            sample = self.add("sample", scene_token=scene, timestamp=1533151603000000 + round(time * 1e6))
            x, y, z, yaw = leading_car(drive, time)
            box = {"translation": [x, y, z + height / 2], "size": [width, length, height]}
            box["rotation"] = wxyz(turned(np.degrees(yaw)))
            for name, attributes in kinds.items():
                links = {"sample_token": sample, "instance_token": instances[name], "attribute_tokens": attributes}
                self.add("sample_annotation", **links, **box)

    def write(self):
        for name, rows in self.rows.items():
            save(self.root / self.version / f"{name}.json", rows)


def write_nuscenes(root, names=("scene-0103",), views=FRONT, labelled=False):
    drive, tables = Drive(), Tables(root, "v1.0-trainval")
    for name in names:
        scene = tables.add("scene", name=name, description="Turn left")
        sample = tables.add("sample", scene_token=scene)
        if labelled:
            tables.add_labels(scene, drive)
        times = np.cumsum([0.05, 0.1, 0.1] * 5)
        # Cameras fire in turn, and differ in how many frames they have.
        for view, channel, own in (
            ("right", "CAM_FRONT_RIGHT", np.delete(times, 3) + 0.008),
            ("center", "CAM_FRONT", times),
            ("left", "CAM_FRONT_LEFT", np.r_[-0.05, times] - 0.008),
            *((view, f"CAM_{view.upper()}", times + 0.02) for view in views if view not in FRONT),
        ):
            tables.add_camera(sample, channel, drive, view, own)
    lidar = tables.add("sensor", channel="LIDAR_TOP", modality="lidar")
    tables.add("calibrated_sensor", sensor_token=lidar, translation=[0] * 3, rotation=[1, 0, 0, 0], camera_intrinsic=[])
    tables.write()
    return [drive]


def write_openmars(root, vehicles=("mike", "maisy")):
    drives = [Drive((-146.0, -21.0, 0.0)), Drive((-160.0, -5.0, 0.0), heading=-50)][: len(vehicles) or 1]
    tables = Tables(root if vehicles else root / "10", "v1.0")
    scene = tables.add("scene", name="2023_10_04_scene_3", **{"vehicle_list": vehicles} if vehicles else {})
    sample = tables.add("sample", scene_token=scene)
    for index, (ending, drive) in enumerate(zip([f"_{name}" for name in vehicles] or [""], drives, strict=True)):
        for view in FRONT:
            # The images are undistorted already, whatever the table says.
            extra = {"distortion_coefficient": [0.122, -1.055, 2.796, -2.639]}
            times = np.arange(10) / 10 + 0.03 * index
            tables.add_camera(sample, f"CAM_FRONT_{view.upper()}{ending}", drive, view, times, **extra)
    tables.add(
        "calibrated_sensor",
        sensor_token=tables.add("sensor", channel="LIDAR_FRONT_CENTER"),
        translation=[0] * 3,
        rotation=[1, 0, 0, 0],
    )
    tables.write()
    return drives


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 1) + struct.pack("<d", value)


CRC_TABLE = np.arange(256)
for _ in range(8):
    CRC_TABLE = (CRC_TABLE >> 1) ^ (0x82F63B78 * (CRC_TABLE & 1))
CRC_TABLE = CRC_TABLE.tolist()


def tfrecord(payload):
    def checksum(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc = CRC_TABLE[(crc ^ byte) & 255] ^ (crc >> 8)
        crc ^= 0xFFFFFFFF
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


# In the order in which images are stored, each with its delay.
WAYMO_CAMERAS = {
    1: ("center", 0.052),
    2: ("left", 0.042),
    4: ("side_left", 0.03),
    3: ("right", 0.062),
    5: ("side_right", 0.07),
}
WAYMO_LENS = [330.0, 328.0, 246.3, 141.7, *WAYMO_DISTORTION]


def write_waymo_v1(root, packed=False, images=True, name="123_10_000_30_000", views=FRONT, labelled=False):
    def doubles(number, values):
        values = np.ravel(values).astype(float)
        return field(number, values.tobytes()) if packed else b"".join(field(number, value) for value in values)

    drive, records = Drive(), []
    context = field(1, name.encode())
    for camera, (view, _) in sorted(WAYMO_CAMERAS.items()):
        context += field(
            2, field(1, camera) + doubles(2, WAYMO_LENS) + field(3, doubles(1, drive.mount(view))) + field(4, WIDTH)
        )
    for time in np.arange(10) / 10:
        vehicle = drive.vehicle(time + 0.05)
        frame = field(1, context) + field(2, round((1.55e9 + time) * 1e6)) + field(3, doubles(1, vehicle))
        if labelled:
            centre, heading = leading_car_from(vehicle, drive, time + 0.05)
            length, width, height = CAR_SIZE
            box = b"".join(field(*member) for member in enumerate([*centre, width, length, height, heading], 1))
            frame += field(6, field(1, box) + field(3, 1) + field(4, b"car"))
            frame += field(6, field(1, box) + field(3, 3) + field(4, b"sign"))
        for camera, (view, delay) in WAYMO_CAMERAS.items():
            if not (images and view in views):
                continue
            jpeg, pose = drive.jpeg(view, time + delay, WAYMO_DISTORTION), drive.vehicle(time + delay)
            frame += field(
                4, field(1, camera) + field(2, jpeg) + field(3, doubles(1, pose)) + field(5, 1.55e9 + time + delay)
            )
        records.append(tfrecord(frame + field(5, b"a lidar sweep")))
    save(root / f"validation/segment-{name}_with_camera_labels.tfrecord", b"".join(records))
    return [drive]


def write_waymo_v2(root, named=False):
    def key(camera):
        return ["FRONT", "FRONT_LEFT", "FRONT_RIGHT", "SIDE_LEFT", "SIDE_RIGHT"][camera - 1] if named else camera

    drive, images, calibrations = Drive(), [], []
    for camera, (view, delay) in WAYMO_CAMERAS.items():
        lens = zip(["f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3"], WAYMO_LENS, strict=True)
        values = {f"intrinsic.{name}": value for name, value in lens} | {
            "extrinsic.transform": drive.mount(view).ravel()
        }
        calibrations.append(
            {"key.camera_name": key(camera)}
            | {f"[CameraCalibrationComponent].{name}": value for name, value in values.items()}
        )
        for time in np.random.default_rng(camera).permutation(10) / 10 + delay:
            values = {
                "image": drive.jpeg(view, time, WAYMO_DISTORTION),
                "pose.transform": drive.vehicle(time).ravel().astype(np.float32 if named else np.float64),
                "pose_timestamp": 1.55e9 + time,
            }
            images.append(
                {"key.camera_name": key(camera)}
                | {f"[CameraImageComponent].{name}": value for name, value in values.items()}
            )
    for component, rows in (("camera_image", images), ("camera_calibration", calibrations)):
        (root / "training" / component).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), root / "training" / component / "123_10_000_30_000.parquet")
    return [drive]


def write_pandaset(root, name="001", frames=10, views=FRONT):
    drive = Drive((0.0, 0.0, 0.0))
    names = {
        "left": "front_left",
        "center": "front",
        "right": "front_right",
        "side_left": "left",
        "side_right": "right",
    }
    for view in views:
        camera = names.get(view, view)
        folder, times = root / name / f"camera/{camera}_camera", np.arange(frames) / 10 + YAWS[view] / 4000
        poses = [drive.camera(view, time) for time in times]
        rows = [
            {
                "position": dict(zip("xyz", pose[:3, 3], strict=True)),
                "heading": dict(zip("wxyz", wxyz(pose), strict=True)),
            }
            for pose in poses
        ]
        save(folder / "poses.json", rows)
        save(folder / "timestamps.json", (1557539924.5 + times).tolist())
        save(folder / "intrinsics.json", {"fx": 330.0, "fy": 328.0, "cx": 246.3, "cy": 141.7})
        for index, time in enumerate(times):
            save(folder / f"{index:02d}.jpg", drive.jpeg(view, time))
    return [drive]


def write_covla(root, full=False):
    """The reader's world is east, north and up from the first position, so the drive starts there."""
    drive = Drive(tuple(-Drive((0.0, 0.0, 0.0)).camera("center", 0)[:3, 3]))
    latitude, longitude = np.radians([35.66, 139.79])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    radius = 6378137 / np.sqrt(1 - 0.00669438 * np.sin(latitude) ** 2)
    ecef_from_world = matrix(np.c_[east, np.cross(up, east), up], radius * up * [1, 1, 1 - 0.00669438])
    name, times, lines = "0123456789abcdef" if full else "2022-07-14--14-32-55--10_first", np.arange(19) / 20, []
    for index, time in enumerate(times):
        right, down, forward, place = (ecef_from_world @ drive.camera("center", time))[:3].T
        yaw, pitch, roll = Rotation.from_matrix(np.c_[forward, right, down]).as_euler("ZYX")
        ego = {
            "timestamp": 1657777372399 + 50 * index,
            "positions_ecef": place.tolist(),
            "orientations_ecef": [roll, pitch, yaw],
        }
        shared = {"intrinsic_matrix": LENS.tolist(), "extrinsic_matrix": np.eye(4).tolist(), "trajectory": []}
        lines.append(json.dumps({str(index): ego | shared} if full else {"frame_id": index, "ego_state": ego} | shared))
        if not full:
            save(
                root / f"images/{name}/{index:04d}.png", cv2.imencode(".png", drive.image("center", time))[1].tobytes()
            )
    if full:
        write_video(root / f"videos/{name}.mp4", [drive.image("center", time) for time in times], rate=20)
    save(root / f"states/{name}.jsonl", ("" if full else "\n").join(lines).encode())
    return [drive]


def write_logs(root, views=FRONT, distortion=(-0.2, 0.05, 0.0, 0.0)):
    drives = [Drive(), Drive((40990.0, -2290.0, 0.0), heading=-50)]
    lens = f"{{fx: 330, fy: 328, cx: 246.3, cy: 141.7, distortion: {list(distortion)}}}"
    save(root / "rig.yaml", "".join(f"{view}: {lens}\n" for view in views).encode())
    for vehicle, drive, times in (
        ("car1", drives[0], np.arange(30) / 30),
        ("van", drives[1], np.arange(-3, 11) / 10 + 0.02),
    ):
        for view in views:
            folder, poses = root / "crossing" / vehicle, [drive.camera(view, time) for time in times]
            rows = [
                ",".join(map(str, [time, *wxyz(pose), *pose[:3, 3]])) for time, pose in zip(times, poses, strict=True)
            ]
            save(folder / f"{view}.csv", "\n".join(["time,qw,qx,qy,qz,x,y,z", *rows]).encode())
            if vehicle == "car1":
                write_video(folder / f"{view}.mp4", [drive.image(view, time, distortion) for time in times], rate=30)
            for index, time in enumerate(times if vehicle == "van" else []):
                save(folder / view / f"{index}.jpg", drive.jpeg(view, time, distortion))
    return drives
