"""Parameters of the benchmark: its cases, the other generators, and the evaluators."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from codrive.pipeline.params.base import NAME_OR_PATH, Count, Group, Natural, Positive, Share
from codrive.pipeline.params.data import Length


class Cases(Group):
    frames: Length
    simulated: Natural
    real: Natural
    real_sources: tuple[str, ...]
    train_on_the_rest: bool
    max_distance: Positive
    min_shared_view: Share
    held_out: Natural = 12


class Baseline(Group):
    model: Annotated[str, NAME_OR_PATH]
    pipeline: str | None = None  # a diffusers class, where the model's own is not the image-to-video one
    height: Count
    width: Count
    rate: Positive
    options: dict[str, Any] = Field(default_factory=dict)  # further arguments of the pipeline's call
    camera_argument: str | None = None  # the argument that takes first-camera-from-camera poses


class Perception(Group):
    channels: Count
    steps: Count


class Evaluator(Group):
    kind: str
    model: Annotated[str | None, NAME_OR_PATH] = None

    @model_validator(mode="after")
    def _has_its_model(self) -> Self:
        if self.model is None and self.kind not in ("small", "exact", "i3d"):
            raise ValueError(f"kind {self.kind} needs a `model`")
        return self


class Depth(Evaluator):
    kind: Literal["small", "exact", "unidepth", "video_depth_anything", "transformers"]


class Detector(Evaluator):
    kind: Literal["small", "exact", "transformers"]


class Features(Evaluator):
    sha256: Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")] | None = None  # of a TorchScript file


class VideoFeatures(Features):
    kind: Literal["i3d", "dinov2"]


class ImageFeatures(Features):
    kind: Literal["inception", "dinov2"]


class Evaluate(Group):
    depth: Depth
    detector: Detector
    tracker: Literal["bytetrack", "botsort"]
    matcher: Literal["flow", "sift"]
    camera_height: Positive | None
    vehicle_box: Literal["road", "cameras"] = "road"
    video_features: VideoFeatures | None
    image_features: ImageFeatures | None

    @property
    def uses_small(self) -> bool:
        return "small" in (self.depth.kind, self.detector.kind)
