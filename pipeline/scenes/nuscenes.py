"""Clips in nuScenes' format. nuScenes has one ego vehicle, so each of a clip's vehicles becomes a scene."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import HALF_PIXEL
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.scenes.scene import vehicle_poses
from codrive.pipeline.simulate.rig import transform

VERSION = "v1.0-codrive"
CHANNELS = {"left": "CAM_FRONT_LEFT", "center": "CAM_FRONT", "right": "CAM_FRONT_RIGHT"}
KEY_FRAME_EVERY = 5  # 2 Hz
CAR_SIZE = (1.9, 4.6, 1.6)  # width, length, height: nominal, since a clip gives only the cameras
Record = dict[str, Any]


def _placed(pose: np.ndarray) -> Record:
    return {
        "translation": pose[:3, 3].tolist(),
        "rotation": Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True).tolist(),
    }


def _link(records: list[Record]) -> None:
    records[0]["prev"] = records[-1]["next"] = ""
    for earlier, later in pairwise(records):
        earlier["next"], later["prev"] = later["token"], earlier["token"]


class Exporter:
    def __init__(self, out: Path, camera_height: float) -> None:
        self.out = out
        self.camera_height = camera_height
        self.tables: dict[str, list[Record]] = defaultdict(list)
        self.sensors = {
            view: self.add("sensor", channel=channel, modality="camera") for view, channel in CHANNELS.items()
        }
        self.car = self.add("category", name="vehicle.car", description="Another vehicle that carries cameras")
        self.log = self.add(
            "log", logfile="codrive", vehicle="codrive", date_captured="1970-01-01", location="generated"
        )
        self.add("map", category="semantic_prior", filename="maps/empty.png", log_tokens=[self.log["token"]])
        self.write("maps/empty.png", np.zeros((1, 1, 3), np.uint8))

    def add(self, table: str, **fields: Any) -> Record:
        record = {"token": digest(table, len(self.tables[table])).ljust(32, "0")} | fields
        self.tables[table].append(record)
        return record

    def write(self, name: str, image: np.ndarray) -> None:
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        (self.out / name).write_bytes(cv2.imencode(Path(name).suffix, image[..., ::-1])[1].tobytes())

    def clip(self, clip: Clip) -> None:
        assert clip.calibration is not None
        frames = clip.frames()
        cameras = clip.calibration.world_from_camera
        poses = [vehicle_poses(rig) for rig in cameras.swapaxes(0, 1)]
        egos = [transform(pose[:, 3], np.zeros(1), pose[:, :3] - [0, 0, self.camera_height]) for pose in poses]
        keys = sorted({*range(0, clip.meta.frames, KEY_FRAME_EVERY), clip.meta.frames - 1})
        for vehicle, letter in enumerate(clip.meta.vehicles):
            name = f"{Path(clip.id).name}-{letter}"
            start = 10**9 * (len(self.tables["scene"]) + 1)
            times = [start + time * 10**6 // RATE for time in range(clip.meta.frames)]
            scene = self.add(
                "scene",
                name=name,
                description=clip.meta.description or "",
                log_token=self.log["token"],
                nbr_samples=len(keys),
            )
            _link(samples := [self.add("sample", timestamp=times[key], scene_token=scene["token"]) for key in keys])
            scene |= {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
            for index, view in enumerate(clip.meta.views):
                mount = np.linalg.inv(egos[vehicle][0]) @ cameras[0, vehicle, index]
                lens = clip.calibration.intrinsics[vehicle, index] - HALF_PIXEL
                sensor = self.add(
                    "calibrated_sensor",
                    sensor_token=self.sensors[view]["token"],
                    camera_intrinsic=lens.tolist(),
                    **_placed(mount),
                )
                images = []
                for time, frame in enumerate(frames[vehicle, index]):
                    folder = "samples" if time in keys else "sweeps"
                    channel = CHANNELS[view]
                    file = f"{folder}/{channel}/{name}__{channel}__{times[time]}.jpg"
                    self.write(file, frame)
                    ego = self.add(
                        "ego_pose",
                        timestamp=times[time],
                        **_placed(cameras[time, vehicle, index] @ np.linalg.inv(mount)),
                    )
                    next_key = samples[np.searchsorted(keys, time)]  # which a sweep names too
                    images.append(
                        self.add(
                            "sample_data",
                            sample_token=next_key["token"],
                            ego_pose_token=ego["token"],
                            calibrated_sensor_token=sensor["token"],
                            filename=file,
                            fileformat="jpg",
                            width=clip.meta.width,
                            height=clip.meta.height,
                            timestamp=times[time],
                            is_key_frame=time in keys,
                        )
                    )
                _link(images)
            for other in (ego for index, ego in enumerate(egos) if index != vehicle):
                self.annotate(other[keys], samples)

    def annotate(self, world_from_car: np.ndarray, samples: list[Record]) -> None:
        instance = self.add("instance", category_token=self.car["token"], nbr_annotations=len(samples))
        shared = {"instance_token": instance["token"], "size": CAR_SIZE, "visibility_token": "", "attribute_tokens": []}
        world_from_car[:, 2, 3] += CAR_SIZE[2] / 2
        boxes = [
            self.add(
                "sample_annotation",
                sample_token=sample["token"],
                num_lidar_pts=0,
                num_radar_pts=0,
                **shared,
                **_placed(pose),
            )
            for pose, sample in zip(world_from_car, samples, strict=True)
        ]
        _link(boxes)
        instance |= {"first_annotation_token": boxes[0]["token"], "last_annotation_token": boxes[-1]["token"]}


def export_nuscenes(clips: Path, out: Path, camera_height: float) -> None:
    require_empty(out)
    if not (rows := [row for row in read_manifest(clips).to_pylist() if row["posed"]]):
        raise UserError(f"{clips} has no clips with poses.")
    exporter = Exporter(out, camera_height)
    for row in rows:
        exporter.clip(read_clip(clips, row))
    (out / VERSION).mkdir()
    for table in {*exporter.tables, "attribute", "visibility", "instance", "sample_annotation"}:
        (out / VERSION / f"{table}.json").write_text(json.dumps(exporter.tables[table]))
