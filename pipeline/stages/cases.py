"""Writes the chosen cases, cut to the benchmark's length, as one set of clips."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from codrive.pipeline.clips.format import Calibration, Clip, Truth
from codrive.pipeline.clips.shards import Row, read_clip, read_manifest, write_shard
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.case_selection import balanced, suitable
from codrive.pipeline.params.evaluation import Cases
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    settings, simulated = context.params.cases, layout.SIMULATED_CLIPS / "benchmark"
    captions = {row["id"]: row["caption"] for row in pq.read_table(layout.CAPTIONS).to_pylist()}
    real = [row for row in read_manifest(layout.REAL_CLIPS).to_pylist() if row["source"] in settings.real_sources]
    chosen = [
        *_choose("simulated", simulated, read_manifest(simulated).to_pylist(), settings.simulated, settings),
        *_choose("real", layout.REAL_CLIPS, real, settings.real, settings),
    ]

    def clips() -> Iterator[Clip]:
        for folder, row in chosen:
            clip = shortened(read_clip(folder, row), settings.frames, context.params.clips.crf)
            yield replace(
                clip, meta=clip.meta.model_copy(update={"description": clip.meta.description or captions[clip.id]})
            )

    layout.BENCHMARK.mkdir(parents=True, exist_ok=True)
    write_shard(layout.BENCHMARK, "benchmark", clips())


def _choose(name: str, folder: Path, rows: list[Row], count: int, settings: Cases) -> list[tuple[Path, Row]]:
    kept, traits = [], []
    for row in rows if count else []:
        if suitable(clip := read_clip(folder, row), settings):
            kept.append((folder, row))
            traits.append([clip.meta.details.get("interaction"), clip.meta.scene, clip.meta.details.get("weather")])
    if len(kept) < count:
        raise UserError(
            f"cases.{name} asks for {count} cases, and only {len(kept)} of the {len(rows)} clips have "
            "two posed vehicles that are near enough and share enough of their view.\n"
            "Ask for fewer, or provide more clips."
        )
    return [kept[index] for index in balanced(traits, count)]


def shortened(clip: Clip, frames: int, crf: int) -> Clip:
    if clip.meta.frames == frames:
        return clip
    assert clip.calibration is not None
    truth = clip.truth
    if truth:
        kept = truth.frames < frames
        truth = Truth(
            truth.frames[kept], truth.depth[:, :, kept], None if truth.boxes is None else truth.boxes[:, :, kept]
        )
    calibration = Calibration(clip.calibration.world_from_camera[:frames], clip.calibration.intrinsics)
    meta = clip.meta.model_copy(update={"frames": frames})
    return Clip.from_frames(clip.id, meta, clip.frames()[:, :, :frames], crf, calibration, truth)
