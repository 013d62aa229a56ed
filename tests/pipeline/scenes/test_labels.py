import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.devkit import run_with_devkit
from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.shards import read_clips, write_shard
from codrive.pipeline.scenes.nuscenes import export_nuscenes


def exported(clip, folder):
    folder.mkdir()
    write_shard(folder, "clip", [clip])
    export_nuscenes(folder, folder / "out", 1.65)
    return folder / "out"


def coco_boxes(out, clip):
    """As the simulator's truth has them."""
    coco = json.loads((out / "coco.json").read_text())
    boxes = np.full((len(coco["images"]), 2 + len(clip.actors), 4), np.nan)
    for label in coco["annotations"]:
        left, top, width, height = label["bbox"]
        boxes[label["image_id"] - 1, label["track_id"]] = left, top, left + width, top + height
    return boxes.reshape(2, 3, clip.meta.frames, -1, 4)


@pytest.mark.parametrize("has_truth", [True, False])
def test_coco_boxes_hold_the_pixels_that_the_simulator_drew(filmed, tmp_path, has_truth):
    clip = next(read_clips(filmed))
    labelled = coco_boxes(exported(clip if has_truth else replace(clip, truth=None), tmp_path / "set"), clip)
    drawn = ~np.isnan(clip.truth.boxes[..., 0])
    assert drawn.sum() > 100
    assert (np.abs(labelled - clip.truth.boxes)[drawn] <= 1).all(axis=-1).mean() > 0.9
    assert (~np.isnan(labelled[..., 0]) & ~drawn).sum() < 0.05 * drawn.sum()


def test_without_depth_a_truck_still_hides_the_pedestrian_behind_it(filmed, tmp_path):
    clip = next(read_clips(filmed))
    x, y, z, yaw = clip.camera_vehicles().poses(clip.calibration.world_from_camera)[0, 0]
    poses = np.array([(x + ahead * np.cos(yaw), y + ahead * np.sin(yaw), z, yaw) for ahead in (8, 13)])
    sizes = np.array([(6, 2.4, 3.2), (0.6, 0.6, 1.7)])
    actors = Actors(
        np.array(["truck", "pedestrian"]), np.zeros((2, 3)), sizes, np.tile(poses, (7, 1, 1)), np.ones((7, 2), bool)
    )
    clip = replace(clip, truth=None, actors=actors, meta=clip.meta.model_copy(update={"details": {}}))
    out = exported(clip, tmp_path / "set")
    assert np.isnan(coco_boxes(out, clip)[0, 1, 0, 2:, 0]).tolist() == [False, True]
    labels = json.loads((out / "v1.0-codrive/sample_annotation.json").read_text())
    truck, pedestrian = (next(label for label in labels if label["size"][2] == height) for height in (3.2, 1.7))
    assert truck["visibility_token"] == "4"
    assert (pedestrian["visibility_token"], pedestrian["num_lidar_pts"]) == ("1", 0)


EVALUATE = """
import contextlib, json, sys
import numpy as np
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.geometry_utils import BoxVisibility
from pycocotools.coco import COCO

root = sys.argv[1]
data = NuScenes(version="v1.0-codrive", dataroot=root, verbose=False)
results = {sample["token"]: [] for sample in data.sample}
for label in data.sample_annotation:
    if label["num_lidar_pts"]:
        results[label["sample_token"]].append({
            **{key: label[key] for key in ("sample_token", "translation", "size", "rotation")},
            "velocity": np.nan_to_num(data.box_velocity(label["token"])[:2]).tolist(),
            "detection_name": category_to_detection_name(label["category_name"]),
            "detection_score": 1.0,
            "attribute_name": data.get("attribute", label["attribute_tokens"][0])["name"],
        })
json.dump({"meta": {}, "results": results}, open(f"{root}/results.json", "w"))
with contextlib.redirect_stdout(sys.stderr):
    config = config_factory("detection_cvpr_2019")
    run = DetectionEval(data, config, f"{root}/results.json", "codrive", f"{root}/scores")
    precision = run.evaluate()[0].mean_dist_aps
    coco = COCO(f"{root}/coco.json")
sample = data.get("sample", data.scene[0]["last_sample_token"])
path, boxes, lens = data.get_sample_data(sample["data"]["CAM_FRONT_LEFT"], box_vis_level=BoxVisibility.NONE)
print(json.dumps({
    "precision": {name: precision[name] for name in {box.detection_name for box in run.gt_boxes.all}},
    "kept": len(run.gt_boxes.all), "scenes": len(data.scene), "images": len(coco.imgs),
    "path": path, "centres": [box.center.tolist() for box in boxes], "focal": lens[0, 0],
}))
"""


@pytest.mark.slow
def test_the_devkit_opens_the_export_and_scores_its_own_labels(filmed, tmp_path):
    export_nuscenes(filmed, tmp_path / "out", 1.65)
    found = run_with_devkit(EVALUATE, tmp_path / "out")
    print(found["precision"], found["kept"])
    assert found["precision"].keys() >= {"car", "pedestrian"}
    assert min(found["precision"].values()) > 0.95
    assert found["kept"] > 100
    assert (found["scenes"], found["images"]) == (6, 3 * 6 * 7)

    clip = next(read_clips(filmed))
    camera = clip.calibration.world_from_camera[-1, 0, 0]
    centres = (clip.actors.corners()[-1].mean(axis=1) - camera[:3, 3]) @ camera[:3, :3]
    assert np.array(found["centres"][1:]) == pytest.approx(centres, abs=1e-6)
    assert found["focal"] == pytest.approx(clip.calibration.intrinsics[0, 0, 0, 0])
    assert np.abs(cv2.imread(found["path"])[..., ::-1].astype(int) - clip.frames()[0, 0, -1]).mean() < 4
