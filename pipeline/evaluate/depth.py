"""Metric depth for a video, from the evaluator that the parameters name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.model_io.loading import loading

# Depth in metres, and each frame's intrinsics if the model estimates its own.
type DepthEstimate = tuple[Float[np.ndarray, "time height width"], Float[np.ndarray, "time 3 3"] | None]
type Estimator = Callable[[RgbVideo], DepthEstimate]
VIDEO_DEPTH_ANYTHING = {
    "vits": (64, [48, 96, 192, 384]),
    "vitb": (128, [96, 192, 384, 768]),
    "vitl": (256, [256, 512, 1024, 1024]),
}


def unidepth(name: str, device: str) -> Estimator:
    """As DrivingGen runs it: frame by frame, at the lowest resolution level, and without being given the camera."""
    try:
        from unidepth.models import UniDepthV2
    except ImportError as error:
        raise UserError(f"evaluate.depth needs github.com/lpiccinelli-eth/UniDepth installed ({error}).") from error
    with loading(name):
        model = UniDepthV2.from_pretrained(name).to(device).eval()
    model.resolution_level = 0
    model.interpolation_mode = "bilinear"

    def estimate(video: RgbVideo) -> DepthEstimate:
        outputs = (model.infer(torch.tensor(frame).permute(2, 0, 1)) for frame in video)
        depth, intrinsics = zip(
            *((out["depth"][0, 0].cpu(), out["intrinsics"][0].cpu()) for out in outputs), strict=True
        )
        return torch.stack(depth).float().numpy(), torch.stack(intrinsics).double().numpy()

    return estimate


def video_depth_anything(checkpoint: str, device: str) -> Estimator:
    size = re.fullmatch(r"metric_video_depth_anything_(vit[sbl])\.pth", Path(checkpoint).name)
    if not size:
        raise UserError("evaluate.depth.model must be the path of a metric_video_depth_anything_vit?.pth file.")
    try:
        from video_depth_anything.video_depth import VideoDepthAnything
    except ImportError as error:
        raise UserError(f"evaluate.depth needs Video-Depth-Anything's checkout on PYTHONPATH ({error}).") from error
    features, channels = VIDEO_DEPTH_ANYTHING[size[1]]
    model = VideoDepthAnything(encoder=size[1], features=features, out_channels=channels, metric=True)
    model.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    model.to(device).eval()
    return lambda video: (model.infer_video_depth(video, 10, device=device, fp32=device == "cpu")[0], None)


def transformers_depth(name: str, device: str) -> Estimator:
    from transformers import AutoImageProcessor, AutoModelForDepthEstimation

    with loading(name):
        processor: Any = AutoImageProcessor.from_pretrained(name)
        model: Any = AutoModelForDepthEstimation.from_pretrained(name, use_safetensors=True)
    if getattr(model.config, "depth_estimation_type", "metric") != "metric" or model.config.model_type == "dpt":
        raise UserError(f"{name} gives relative depth. The scores are in metres and need a metric model.")
    model.to(device)
    # ZoeDepth pads its input, and needs the size to cut that off again.
    sizes = ("source_sizes", "target_sizes") if model.config.model_type == "zoedepth" else ("target_sizes",)

    def one(frame: np.ndarray) -> np.ndarray:
        outputs = model(**processor(images=frame, return_tensors="pt").to(device))
        (result,) = processor.post_process_depth_estimation(outputs, **{size: [frame.shape[:2]] for size in sizes})
        return np.asarray(result["predicted_depth"].float().cpu())

    return lambda video: (np.array([one(frame) for frame in video]), None)


ESTIMATORS = {"unidepth": unidepth, "video_depth_anything": video_depth_anything, "transformers": transformers_depth}
