"""Clips in nuScenes' format, with COCO boxes. nuScenes has one ego vehicle, so each of a clip's becomes a scene."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.actors import ACTOR_KINDS, Actors
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import HALF_PIXEL, level_transform
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import require_empty
from codrive.pipeline.core.progress import Progress, say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.scenes.visibility import Sighting, knows_scenery, sightings

VERSION = "v1.0-codrive"
SPLIT = "codrive"  # for the devkit's evaluation; it holds every scene
COCO = "coco.json"
CHANNELS = {"left": "CAM_FRONT_LEFT", "center": "CAM_FRONT", "right": "CAM_FRONT_RIGHT"}
LIDAR = "LIDAR_TOP"  # the devkit measures distances from this channel's pose
EMPTY_SWEEP = f"samples/{LIDAR}/empty.pcd.bin"
KEY_FRAME_EVERY = 5  # 2 Hz
CATEGORIES = {
    "car": "vehicle.car",
    "van": "vehicle.car",
    "truck": "vehicle.truck",
    "cyclist": "vehicle.bicycle",
    "pedestrian": "human.pedestrian.adult",
}
VEHICLE_STATES = ("vehicle.stopped", "vehicle.moving")
STATES = {
    "cyclist": ("cycle.with_rider", "cycle.with_rider"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}
MOVING = 0.3  # m/s
VISIBILITY_LEVELS = {"v0-40": 0.4, "v40-60": 0.6, "v60-80": 0.8, "v80-100": 1.0}  # and the share at which each ends
Record = dict[str, Any]


def _placed(pose: np.ndarray) -> Record:
    return {
        "translation": pose[:3, 3].tolist(),
        "rotation": Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True).tolist(),
    }


def _link(records: list[Record]) -> None:
    records[0]["prev"] = records[-1]["next"] = ""
    for earlier, later in pairwise(records):
        earlier["next"] = later["token"]
        later["prev"] = earlier["token"]


def _channels(views: tuple[str, ...]) -> list[str]:
    usual = [CHANNELS.get(view, f"CAM_{view.upper()}") for view in views]
    return usual if len(set(usual)) == len(usual) else [f"CAM_{view.upper()}" for view in views]


@dataclass(frozen=True)
class EgoScene:
    """One vehicle's part of a clip, while it is written."""

    name: str
    timestamps: list[int]
    samples: dict[int, Record]  # by frame
    seen: list[list[dict[int, Sighting]]]  # by view and frame


class Exporter:
    def __init__(self, out: Path, camera_height: float) -> None:
        self.out = out
        self.camera_height = camera_height
        self.tables: dict[str, list[Record]] = defaultdict(list)
        self.coco: dict[str, list[Record]] = {
            "categories": [{"id": number, "name": kind} for number, kind in enumerate(ACTOR_KINDS, 1)],
            "images": [],
            "annotations": [],
        }
        for number, level in enumerate(VISIBILITY_LEVELS, 1):
            self.add("visibility", token=str(number), level=level, description="Of its pixels in all cameras")
        self.log = self.add(
            "log", logfile="codrive", vehicle="codrive", date_captured="1970-01-01", location="generated"
        )
        self.add("map", category="semantic_prior", filename="maps/empty.png", log_tokens=[self.log["token"]])
        self.write_image("maps/empty.png", np.zeros((1, 1, 3), np.uint8))
        self.write(EMPTY_SWEEP, b"")

    def add(self, table: str, **fields: Any) -> Record:
        record = {"token": digest(table, len(self.tables[table])).ljust(32, "0")} | fields
        self.tables[table].append(record)
        return record

    def token(self, table: str, **fields: Any) -> str:
        """Of the record with these fields, which is added if there is none."""
        found = next((record for record in self.tables[table] if fields.items() <= record.items()), None)
        return str((found or self.add(table, **fields))["token"])

    def write(self, name: str, content: bytes) -> None:
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        (self.out / name).write_bytes(content)

    def write_image(self, name: str, image: np.ndarray) -> None:
        self.write(name, cv2.imencode(Path(name).suffix, image[..., ::-1])[1].tobytes())

    def clip(self, clip: Clip) -> None:
        assert clip.calibration is not None
        cameras = clip.calibration.world_from_camera
        vehicles = clip.camera_vehicles(self.camera_height)
        everyone = vehicles.as_actors(cameras).beside(clip.actors)
        seen = dict(sightings(clip, everyone))
        frames = clip.frames()
        for vehicle, letter in enumerate(clip.meta.vehicles):
            own = [[seen[vehicle, view, time] for time in range(len(cameras))] for view in range(len(clip.meta.views))]
            scene = self.scene(f"{Path(clip.id).name}-{letter}", clip, own)
            for view, channel in enumerate(_channels(clip.meta.views)):
                mount = vehicles.vehicle_from_camera[vehicle, view]
                lens = clip.calibration.intrinsics[vehicle, view] - HALF_PIXEL
                sensor = self.calibrated_sensor(channel, "camera", mount, lens.tolist())
                world_from_ego = cameras[:, vehicle, view] @ np.linalg.inv(mount)
                images = self.video(scene, channel, sensor, world_from_ego, frames[vehicle, view])
                for image, boxes in zip(images, own[view], strict=True):
                    self.label_image(image, boxes, everyone)
            lidar = self.calibrated_sensor(LIDAR, "lidar", np.eye(4), [])
            egos = vehicles.world_from_vehicle(cameras)[:, vehicle]
            _link([self.reading(scene, key, lidar, egos[key], EMPTY_SWEEP, "pcd", (0, 0)) for key in scene.samples])
            for box in range(len(everyone)):
                if box != vehicle:
                    self.annotate(scene, everyone, box)

    def scene(self, name: str, clip: Clip, seen: list[list[dict[int, Sighting]]]) -> EgoScene:
        keys = sorted({*range(0, clip.meta.frames, KEY_FRAME_EVERY), clip.meta.frames - 1})
        start = 10**9 * (len(self.tables["scene"]) + 1)
        timestamps = [start + time * 10**6 // RATE for time in range(clip.meta.frames)]
        description = clip.meta.description or ""
        scene = self.add(
            "scene", name=name, description=description, log_token=self.log["token"], nbr_samples=len(keys)
        )
        samples = [self.add("sample", timestamp=timestamps[key], scene_token=scene["token"]) for key in keys]
        _link(samples)
        scene |= {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        return EgoScene(name, timestamps, dict(zip(keys, samples, strict=True)), seen)

    def calibrated_sensor(self, channel: str, modality: str, mount: np.ndarray, lens: list[list[float]]) -> Record:
        sensor = self.token("sensor", channel=channel, modality=modality)
        return self.add("calibrated_sensor", sensor_token=sensor, camera_intrinsic=lens, **_placed(mount))

    def video(
        self, scene: EgoScene, channel: str, sensor: Record, world_from_ego: np.ndarray, frames: np.ndarray
    ) -> list[Record]:
        images = []
        for time, frame in enumerate(frames):
            folder = "samples" if time in scene.samples else "sweeps"
            file = f"{folder}/{channel}/{scene.name}__{channel}__{scene.timestamps[time]}.jpg"
            self.write_image(file, frame)
            images.append(self.reading(scene, time, sensor, world_from_ego[time], file, "jpg", frame.shape[:2]))
        _link(images)
        return images

    def reading(
        self,
        scene: EgoScene,
        time: int,
        sensor: Record,
        world_from_ego: np.ndarray,
        file: str,
        format: str,
        size: tuple[int, int],
    ) -> Record:
        next_key = min(key for key in scene.samples if key >= time)  # which a sweep names too
        return self.add(
            "sample_data",
            sample_token=scene.samples[next_key]["token"],
            ego_pose_token=self.add("ego_pose", timestamp=scene.timestamps[time], **_placed(world_from_ego))["token"],
            calibrated_sensor_token=sensor["token"],
            filename=file,
            fileformat=format,
            height=size[0],
            width=size[1],
            timestamp=scene.timestamps[time],
            is_key_frame=time == next_key,
        )

    def label_image(self, image: Record, seen: dict[int, Sighting], everyone: Actors) -> None:
        number = len(self.coco["images"]) + 1
        size = {"width": image["width"], "height": image["height"]}
        self.coco["images"].append({"id": number, "file_name": image["filename"], "token": image["token"], **size})
        for box, sighting in seen.items():
            if sighting.bounds:
                left, top, right, bottom = sighting.bounds
                self.coco["annotations"].append(
                    {
                        "id": len(self.coco["annotations"]) + 1,
                        "image_id": number,
                        "category_id": ACTOR_KINDS.index(everyone.kinds[box]) + 1,
                        "bbox": [left, top, right - left, bottom - top],
                        "area": sighting.visible_pixels,
                        "iscrowd": 0,
                        "track_id": box,
                        "visibility": round(sighting.visible_pixels / sighting.pixels, 3),
                    }
                )

    def annotate(self, scene: EgoScene, everyone: Actors, box: int) -> None:
        keys = [key for key in scene.samples if everyone.present[key, box]]
        if not keys:
            return
        kind = str(everyone.kinds[box])
        length, width, height = everyone.sizes[box].tolist()
        category = self.token("category", name=CATEGORIES[kind], description="")
        instance = self.add("instance", category_token=category, nbr_annotations=len(keys))
        annotations = []
        for key in keys:
            seen = [view[key][box] for view in scene.seen if box in view[key]]
            visible = sum(sighting.visible_pixels for sighting in seen)
            share = visible / max(sum(sighting.pixels for sighting in seen), 1)
            state = STATES.get(kind, VEHICLE_STATES)[_is_moving(everyone, box, key)]
            annotations.append(
                self.add(
                    "sample_annotation",
                    sample_token=scene.samples[key]["token"],
                    instance_token=instance["token"],
                    size=[width, length, height],
                    visibility_token=str(1 + np.searchsorted(list(VISIBILITY_LEVELS.values()), share)),
                    attribute_tokens=[self.token("attribute", name=state, description="")],
                    num_lidar_pts=visible,  # the devkit's evaluation leaves out boxes without points
                    num_radar_pts=0,
                    **_placed(level_transform(everyone.poses[key, box] + [0, 0, height / 2, 0])),
                )
            )
        _link(annotations)
        instance |= {
            "first_annotation_token": annotations[0]["token"],
            "last_annotation_token": annotations[-1]["token"],
        }

    def finish(self) -> None:
        for table in {*self.tables, "attribute", "category", "instance", "sample_annotation"}:
            self.write(f"{VERSION}/{table}.json", json.dumps(self.tables[table]).encode())
        splits = {SPLIT: [scene["name"] for scene in self.tables["scene"]]}
        self.write(f"{VERSION}/splits.json", json.dumps(splits).encode())
        self.write(COCO, json.dumps({"info": {"description": "CoDrive"}} | self.coco).encode())


def _is_moving(everyone: Actors, box: int, time: int) -> bool:
    around = slice(max(time - 1, 0), time + 2)
    places = everyone.poses[around, box, :2][everyone.present[around, box]]
    return bool(np.linalg.norm(places[-1] - places[0]) * RATE > MOVING * (len(places) - 1))


def export_nuscenes(clips: Path, out: Path, camera_height: float) -> None:
    """`camera_height` is for the clips that do not say where their cameras are mounted."""
    require_empty(out)
    if not (rows := [row for row in read_manifest(clips).to_pylist() if row["posed"]]):
        raise UserError(f"{clips} has no clips with poses.")
    exporter = Exporter(out, camera_height)
    without_scenery = 0
    with Progress("Exporting clips", len(rows)) as progress:
        for row in rows:
            clip = read_clip(clips, row)
            exporter.clip(clip)
            without_scenery += not knows_scenery(clip)
            progress.advance()
    exporter.finish()
    if without_scenery:
        say(f"{without_scenery} of {len(rows)} clips lack depth, so only road users hide others in their labels")
