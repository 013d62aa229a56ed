"""Is generated video good enough to train a detector on? After `make run`: `python -m benchmarks.detector`.

The model films training clips anew from their first frames. One small detector learns from that video and its exported
labels, and one from the recordings of the same clips. Both are tested on the benchmark's recordings.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import cv2
import numpy as np
import supervision
import torch
from supervision.metrics import MeanAveragePrecision

from codrive.models.depth import DepthNet
from codrive.models.detector import MAPS, detection_loss, detections
from codrive.pipeline.clips.actors import PEOPLE
from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.fit.depth import MOST_BOXES, Examples, optimise, simulated_training_clips
from codrive.pipeline.generate.cases import generate_folder
from codrive.pipeline.params.files import command_params
from codrive.pipeline.scenes.nuscenes import COCO, export_nuscenes

CLIPS = 64
STEPS = 1200
BATCH = 16
SEEDS = (0, 1)
CAMERA_HEIGHT = 1.65  # not used: simulated clips say where their cameras are
SOME_LENS = torch.tensor([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # the network then knows only each pixel's place


@dataclass(frozen=True)
class LabelledImages:
    images: torch.Tensor
    labels: list[supervision.Detections]  # class 1 is a vehicle, and class 0 a cyclist or a pedestrian

    @classmethod
    def exported(cls, clips: Path, folder: Path) -> Self:
        """Without the first frames, which are recorded in either set."""
        export_nuscenes(clips, folder, CAMERA_HEIGHT)
        kinds = [category["name"] for category in json.loads((folder / COCO).read_bytes())["categories"]]
        is_vehicle = np.array([kind not in PEOPLE for kind in kinds], int)
        images = []
        labels = []
        for path, image, boxes in supervision.DetectionDataset.from_coco(str(folder), str(folder / COCO)):
            if not _is_first_frame(Path(path)):
                images.append(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
                labels.append(supervision.Detections(boxes.xyxy, class_id=is_vehicle[boxes.class_id]))
        return cls(torch.tensor(np.stack(images)).movedim(3, 1) / 127.5 - 1, labels)

    def examples(self) -> Examples:
        count = len(self.images)
        boxes = torch.full((count, MOST_BOXES, 4), torch.nan)
        are_vehicles = torch.ones(count, MOST_BOXES, dtype=torch.bool)
        for index, label in enumerate(self.labels):
            largest = np.argsort(-label.area)[:MOST_BOXES]
            boxes[index, : len(largest)] = torch.tensor(label.xyxy[largest])
            are_vehicles[index, : len(largest)] = torch.tensor(np.asarray(label.class_id)[largest] == 1)
        no_depth = torch.zeros(count, 1, 1)
        return Examples(self.images, no_depth, SOME_LENS.expand(count, 3, 3), boxes, are_vehicles)


def _is_first_frame(image: Path) -> bool:
    """The export starts each scene at a whole thousand seconds."""
    microseconds = int(image.stem.rpartition("__")[2])
    return microseconds % 10**9 < 10**6 // RATE


def fit_detector(examples: Examples, seed: int) -> DepthNet:
    torch.manual_seed(seed)
    network = DepthNet(*examples.images.shape[2:], maps=MAPS)

    def losses() -> tuple[torch.Tensor, str]:
        batch = examples.drawn(BATCH)
        maps = network.features(batch.images, batch.intrinsics)
        loss, _ = detection_loss(maps, batch.boxes, batch.are_vehicles, torch.zeros(()))
        return loss, f"loss {loss.item():.2f}"

    return optimise(network, losses, STEPS, "Fitting a detector")


@torch.no_grad()
def average_precision(network: DepthNet, test: LabelledImages) -> tuple[float, float]:
    """COCO's AP, and its AP at an IoU of 0.5."""
    found = [
        supervision.Detections(boxes[:, :4].numpy(), confidence=boxes[:, 4].numpy(), class_id=boxes[:, 5].int().numpy())
        for images in test.images.split(256)
        for boxes in detections(network.features(images, SOME_LENS.expand(len(images), 3, 3)))
    ]
    result = MeanAveragePrecision().update(found, test.labels).compute()
    return result.map50_95, result.map50


def main() -> None:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (recorded := folder / "recorded").mkdir()
        write_shard(recorded, "clips", simulated_training_clips(CLIPS))
        generate_folder(recorded, layout.MODEL, None, command_params([]), folder / "generated")
        test = LabelledImages.exported(layout.BENCHMARK, folder / "test")
        for name, clips in {"recorded": recorded, "generated": folder / "generated/codrive"}.items():
            examples = LabelledImages.exported(clips, folder / f"{name}-labelled").examples()
            for seed in SEEDS:
                overall, at_half = average_precision(fit_detector(examples, seed), test)
                print(f"{len(examples.images)} {name} frames, seed {seed}: AP {overall:.3f}, AP50 {at_half:.3f}")


if __name__ == "__main__":
    main()
