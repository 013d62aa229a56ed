"""Things that move, found by any detector that transformers loads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.evaluate.tracking import Boxes
from codrive.pipeline.model_io.loading import loading

VEHICLES = {"car", "truck", "bus", "van"}
# The rest of the COCO classes that DrivingGen masks, under both of their spellings.
OTHERS = {
    *("person", "bicycle", "motorcycle", "motorbike", "airplane", "aeroplane", "train", "boat", "bird", "cat", "dog"),
    *("horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"),
}
WEAKEST = 0.25


def transformers_detector(name: str, device: str) -> Callable[[RgbVideo], list[Boxes]]:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    with loading(name):
        processor: Any = AutoImageProcessor.from_pretrained(name)
        model: Any = AutoModelForObjectDetection.from_pretrained(name, use_safetensors=True)
    model.to(device)
    labels = {index: label.lower() for index, label in model.config.id2label.items()}
    if not VEHICLES & set(labels.values()):
        raise UserError(f"{name} has none of the classes {', '.join(sorted(VEHICLES))}.")

    def one(frame: np.ndarray) -> Boxes:
        outputs = model(**processor(images=frame, return_tensors="pt").to(device))
        (found,) = processor.post_process_object_detection(outputs, threshold=WEAKEST, target_sizes=[frame.shape[:2]])
        names = [labels.get(label, "") for label in found["labels"].tolist()]
        corners = found["boxes"].cpu().clamp(min=0).minimum(torch.tensor(frame.shape[1::-1] * 2))
        boxes = np.column_stack([corners, found["scores"].cpu(), [name in VEHICLES for name in names]])
        return np.asarray(boxes[np.array([name in VEHICLES | OTHERS for name in names], bool)])

    return lambda video: [one(frame) for frame in video]
