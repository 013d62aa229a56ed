"""Depth and boxes for one camera's video. A model is loaded only once something needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float

from codrive.pipeline.clips.format import USUAL_CAMERA_HEIGHT, Clip, Truth
from codrive.pipeline.clips.vehicles import CameraVehicles
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.depth import ESTIMATORS, Estimator
from codrive.pipeline.evaluate.detection import transformers_detector
from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.tracking import Boxes
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.evaluation import Evaluate

type Small = Callable[[RgbVideo, np.ndarray], tuple[np.ndarray, list[Boxes]]]


@dataclass(frozen=True)
class Percept:
    depth: Float[np.ndarray, "time height width"]
    intrinsics: Float[np.ndarray, "time 3 3"]  # the depth model's own estimate, if it makes one
    boxes: list[Boxes]


def full_truth(clip: Clip) -> Truth | None:
    truth = clip.truth
    return truth if truth and truth.boxes is not None and len(truth.frames) == clip.meta.frames else None


def camera_vehicles(clip: Clip, camera_height: float | None) -> CameraVehicles:
    """A clip that does not hold them has its cameras at the given height, or else at its source's."""
    return clip.camera_vehicles(camera_height or clip.meta.details.get("camera_height") or USUAL_CAMERA_HEIGHT)


def height_scales(clip: Clip, camera_height: float | None = None) -> Float[np.ndarray, "vehicle view"]:
    """Each camera's height over the usual one, for which the small network gives its depth."""
    return camera_vehicles(clip, camera_height).vehicle_from_camera[..., 2, 3] / USUAL_CAMERA_HEIGHT


def boxed_are_vehicles(clip: Clip, count: int) -> Bool[np.ndarray, " road_user"]:
    """For each of the truth's boxes. A clip without actors is from a simulator that had only cars."""
    if clip.actors is None:
        return np.ones(count, bool)
    return np.concatenate([np.ones(len(clip.meta.vehicles), bool), clip.actors.are_vehicles])


@dataclass(frozen=True)
class Perceiver:
    settings: Evaluate
    small_network: Path
    device: str

    @torch.no_grad()
    def __call__(self, video: RgbVideo, clip: Clip, vehicle: int, view: int, exact: bool = False) -> Percept:
        """Of `clip`, only the camera's lens and height are used, unless the evaluator is the simulator's truth."""
        assert clip.calibration is not None
        if not exact and len(video) > 1 and self._reads_single_frames and (video == video[0]).all():
            first = self(video[:1], clip, vehicle, view)
            depth, lenses = (values.repeat(len(video), axis=0) for values in (first.depth, first.intrinsics))
            return Percept(depth, lenses, first.boxes * len(video))
        intrinsics = clip.calibration.intrinsics[vehicle, view]
        kinds = ("exact", "exact") if exact else (self.settings.depth.kind, self.settings.detector.kind)
        known = {}
        if "small" in kinds:
            depth, boxes = self._small(video, intrinsics)
            known["small"] = height_scales(clip, self.settings.camera_height)[vehicle, view].item() * depth, boxes
        if "exact" in kinds:
            known["exact"] = _exact(clip, vehicle, view)
        depth, own = (known[kinds[0]][0], None) if kinds[0] in known else self._depth(video)
        boxes = known[kinds[1]][1] if kinds[1] in known else self._detector(video)
        depth = np.clip(np.nan_to_num(depth, nan=PROTOCOL.depth_cap), 1e-3, PROTOCOL.depth_cap)
        return Percept(depth, np.tile(intrinsics, (len(video), 1, 1)) if own is None else own, boxes)

    @property
    def _reads_single_frames(self) -> bool:
        return {self.settings.depth.kind, self.settings.detector.kind}.isdisjoint({"exact", "video_depth_anything"})

    @cached_property
    def _depth(self) -> Estimator:
        return ESTIMATORS[self.settings.depth.kind](str(self.settings.depth.model), self.device)

    @cached_property
    def _detector(self) -> Callable[[RgbVideo], list[Boxes]]:
        return transformers_detector(str(self.settings.detector.model), self.device)

    @cached_property
    def _small(self) -> Small:
        from codrive.models.depth import DepthNet, metres
        from codrive.models.detector import detections

        if not (self.small_network / "config.json").exists():
            raise UserError("the `small` evaluator has not been fitted here. Run `dvc repro perception` first.")
        with loading(str(self.small_network)):
            network = DepthNet.from_pretrained(self.small_network, use_safetensors=True).to(self.device)
        size = network.config["height"], network.config["width"]

        def perceive(video: RgbVideo, intrinsics: np.ndarray) -> tuple[np.ndarray, list[Boxes]]:
            height, width = video.shape[1:3]
            images = torch.tensor(video, device=self.device).permute(0, 3, 1, 2) / 127.5 - 1
            lenses = torch.from_numpy(intrinsics / [[width], [height], [1]]).expand(len(video), 3, 3)
            maps = network.features(
                images if (height, width) == size else F.interpolate(images, size, mode="area"), lenses
            )
            depth = metres(F.interpolate(maps[:, :1], (height, width), mode="bilinear"))[:, 0]
            scale = [width / size[1], height / size[0]] * 2 + [1, 1]
            return depth.cpu().numpy(), [found.cpu().numpy() * scale for found in detections(maps)]

        return perceive


def _exact(clip: Clip, vehicle: int, view: int) -> tuple[np.ndarray, list[Boxes]]:
    truth = full_truth(clip)
    if truth is None or truth.boxes is None:
        raise UserError(f"{clip.id} has no exact depth and boxes. They need the built-in simulator and truth_every: 1.")
    are_vehicles = boxed_are_vehicles(clip, truth.boxes.shape[3])
    boxes = [
        np.column_stack([found, np.ones(len(found)), are_vehicles])[~np.isnan(found[:, 0])]
        for found in truth.boxes[vehicle, view]
    ]
    return truth.depth[vehicle, view], boxes
