"""The whole of params.yaml, and the rules that span its groups."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, StringConstraints, model_validator

from codrive.models.catalogue import HUNYUAN, recognised
from codrive.pipeline.params.base import Count, Group, Location, Natural, Positive
from codrive.pipeline.params.data import KINDS, Cache, Caption, ClipSize, Encoders, Size, Source, Vllm
from codrive.pipeline.params.evaluation import Baseline, Cases, Evaluate, Perception
from codrive.pipeline.params.simulation import Carla, Simulate
from codrive.pipeline.params.training import Generate, Model, Sampler, Train, Training

SIMULATED = ("pairs", "stand_in")
PIXEL_PATCH = 8  # pixels to a token's side in the small generator
REAL = "real"  # in a task, every entry of `sources`
OWN_METHODS = ("codrive", "before", "reprojection", "recorded", "exact", "frozen", "blurred")
METRICS_SECTIONS = ("long", "held_out", "undefined", "protocol")  # the keys of metrics.json that are not methods
SourceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class Runtime(Group):
    workers: Natural
    model_workers: Count
    device: Literal["auto", "cpu", "cuda"]
    checkpoint_minutes: Positive
    collection: Location | None
    training: Training
    carla: Carla
    vllm: Vllm


def _kinds_from_names(sources: Any) -> Any:
    if not isinstance(sources, dict):
        return sources or {}
    return {
        name: {"kind": name.lower(), **source} if str(name).lower() in KINDS and isinstance(source, dict) else source
        for name, source in sources.items()
        if source is not None  # a source that is left blank is switched off
    }


class Params(Group):
    runtime: Runtime
    sources: Annotated[dict[SourceName, Source], BeforeValidator(_kinds_from_names)]
    clips: ClipSize
    simulate: Simulate
    caption: Caption
    encoders: Encoders
    cache: Cache
    model: Model
    train: Train
    sampler: Sampler
    generate: Generate
    cases: Cases
    baselines: Annotated[dict[SourceName, Baseline], BeforeValidator(lambda baselines: baselines or {})]
    perception: Perception
    evaluate: Evaluate
    ablations: dict[SourceName, dict[SourceName, tuple[str, ...]]]

    @model_validator(mode="after")
    def _sources_are_known(self) -> Self:
        if taken := self.sources.keys() & {*SIMULATED, REAL, "benchmark"}:
            raise ValueError(f"sources: the name '{min(taken)}' is reserved; choose another")
        if taken := self.baselines.keys() & {*OWN_METHODS, *METRICS_SECTIONS}:
            raise ValueError(f"baselines: the name '{min(taken)}' is reserved; choose another")
        if unknown := set(self.cases.real_sources) - self.sources.keys():
            raise ValueError(f"cases.real_sources names '{min(unknown)}', which is not under `sources`")
        known = [*SIMULATED, REAL, *self.sources]
        for name, stage in self.train.stages.items():
            for task in stage.tasks:
                if unknown := {*task.sources, *task.fallback} - set(known):
                    raise ValueError(
                        f"train.{name} uses the source '{min(unknown)}', which is none of {', '.join(known)}"
                    )
        return self

    @model_validator(mode="after")
    def _motion_can_be_learned(self) -> Self:
        has_targets = self.train.recipe.motion_weight and not self.model.reprojection
        for name, stage in self.train.stages.items():
            if stage.motion_only and stage.steps and not (has_targets and stage.cameras):
                raise ValueError(
                    f"train.{name}.motion_only needs cameras, a train.recipe.motion_weight above 0, "
                    "and model.reprojection off"
                )
        return self

    @model_validator(mode="before")
    @classmethod
    def _has_no_painter(cls, values: Any) -> Any:
        if isinstance(values, dict) and "painter" in values:
            raise ValueError("`painter` has become the small generator's head. Run `codrive upgrade` to take it out")
        return values

    @property
    def works_in_pixels(self) -> bool:
        return self.encoders.codec == "pixels" and not self.model.pretrained

    def check_trainable(self) -> None:
        """Rules that only bind the whole pipeline; `codrive ingest` may cut clips of any size."""
        pretrained = self.model.pretrained
        patch = (recognised(pretrained) or HUNYUAN).token_side if pretrained else self.encoders.codec_patch
        shapes = [shape for stage in self.train.stages.values() for phase in stage.phases for shape in phase.shapes]
        sizes: list[ClipSize | Size] = [self.clips, *self.cache.sizes, *shapes]
        for height, width in ((size.height, size.width) for size in sizes):
            if height % patch or width % patch:
                raise ValueError(
                    f"heights and widths must be multiples of {patch}, a token's side; {height}x{width} is not"
                )
        if max((shape.frames for shape in shapes), default=0) > self.clips.frames:
            raise ValueError(f"a training stage has a shape that is longer than clips.frames ({self.clips.frames})")
        if self.model.reach and self.model.geometry == "none":
            raise ValueError("model.reach needs the cameras, and model.geometry is none")
        if self.works_in_pixels and patch != PIXEL_PATCH:
            raise ValueError(f"with encoders.codec: pixels, encoders.codec_patch must be {PIXEL_PATCH}")
        if self.train.recipe.lora_rank and not self.model.pretrained:
            raise ValueError("train.recipe.lora_rank needs model.pretrained")
        if self.clips.frames < 5:
            raise ValueError("clips.frames must be at least 5")
        if self.encoders.codec_channels > 12 * patch**2:
            raise ValueError(f"encoders.codec_channels is above the {12 * patch**2} values in a block of pixels")
        depth_model = self.encoders.depth_model
        if self.model.reprojection and depth_model and depth_model == self.evaluate.depth.model:
            raise ValueError("encoders.depth_model is also the evaluator's, which would forgive its own mistakes")
        if not self.model.backbone.blocks and not self.works_in_pixels:
            raise ValueError("model.backbone.blocks may be 0 only with encoders.codec: pixels, whose model has a head")
        fits_depth = self.model.reprojection and not depth_model
        if (fits_depth or self.evaluate.uses_small) and not self.simulate.pairs.truth_every:
            raise ValueError("the small networks are fitted on exact depth: set simulate.pairs.truth_every above 0")
        if self.evaluate.detector.kind == "small" and self.simulate.pairs.simulator != "builtin":
            raise ValueError("the small detector needs the built-in simulator's boxes: change evaluate.detector")
        if not 5 <= self.cases.frames <= self.clips.frames:
            raise ValueError(f"cases.frames must be from 5 to clips.frames ({self.clips.frames})")
        if self.cases.real and not self.cases.real_sources:
            raise ValueError("cases.real is above 0, but cases.real_sources names no source")
        if not self.simulate.pairs.cases:
            raise ValueError("simulate.pairs.cases must be at least 1: the codec is fitted on them")
        if self.cases.simulated > self.simulate.benchmark.cases:
            raise ValueError("cases.simulated is above simulate.benchmark.cases, from which they are chosen")
        if self.cases.simulated + self.cases.real < 2:
            raise ValueError("the benchmark needs two cases, so that they can exchange trajectories")
