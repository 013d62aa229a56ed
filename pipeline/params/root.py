"""The whole of params.yaml, and the rules that span its groups."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, StringConstraints, model_validator

from codrive.pipeline.params.base import Count, Group, Natural, Positive
from codrive.pipeline.params.data import Caption, ClipSize, Encoders, Source
from codrive.pipeline.params.simulation import Carla, Simulate
from codrive.pipeline.params.training import Generate, Model, Sampler, Train

SIMULATED = ("pairs", "stand_in")
REAL = "real"  # in a task, every entry of `sources`
SourceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class Runtime(Group):
    workers: Natural
    model_workers: Count
    device: Literal["auto", "cpu", "cuda"]
    checkpoint_minutes: Positive
    collection: str | None
    carla: Carla


class Params(Group):
    runtime: Runtime
    sources: Annotated[dict[SourceName, Source], BeforeValidator(lambda sources: sources or {})]
    clips: ClipSize
    simulate: Simulate
    caption: Caption
    encoders: Encoders
    model: Model
    train: Train
    sampler: Sampler
    generate: Generate

    @model_validator(mode="after")
    def _sources_are_known(self) -> Self:
        if taken := self.sources.keys() & {*SIMULATED, REAL, "benchmark"}:
            raise ValueError(f"sources: the name '{min(taken)}' is reserved; choose another")
        known = [*SIMULATED, REAL, *self.sources]
        for name, stage in self.train.stages.items():
            for task in stage.tasks:
                if unknown := {*task.sources, *task.fallback} - set(known):
                    raise ValueError(
                        f"train.{name} uses the source '{min(unknown)}', which is none of {', '.join(known)}"
                    )
        return self

    def check_trainable(self) -> None:
        """Rules that only bind the whole pipeline; `codrive ingest` may cut clips of any size."""
        patch = self.encoders.codec_patch
        if self.clips.height % patch or self.clips.width % patch:
            raise ValueError(f"clips.height and clips.width must be multiples of encoders.codec_patch ({patch})")
        if self.clips.frames < 5:
            raise ValueError("clips.frames must be at least 5")
        if self.encoders.codec_channels > 12 * patch**2:
            raise ValueError(f"encoders.codec_channels is above the {12 * patch**2} values in a block of pixels")
        if self.model.reprojection and not self.simulate.truth_every:
            raise ValueError(
                "model.reprojection fits its depth network on exact depth: set simulate.truth_every above 0"
            )
        if not self.simulate.pairs.cases:
            raise ValueError("simulate.pairs.cases must be at least 1: the codec is fitted on them")
        if self.simulate.benchmark.cases < 2:
            raise ValueError("simulate.benchmark.cases must be at least 2, so that cases can exchange trajectories")
