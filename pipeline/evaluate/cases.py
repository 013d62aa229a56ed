"""The benchmark's cases: the workspace's held-out clips, chosen and cut to length."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from codrive.pipeline.clips.format import Calibration, Clip, Truth
from codrive.pipeline.clips.shards import Row, read_clip, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.evaluate.case_selection import balanced, suitable
from codrive.pipeline.params.evaluation import Cases


def benchmark_cases(settings: Cases, crf: int) -> Iterator[Clip]:
    simulated = layout.SIMULATED_CLIPS / "benchmark"
    real_rows = [row for row in read_manifest(layout.REAL_CLIPS).to_pylist() if row["source"] in settings.real_sources]
    chosen = [
        *_choose("simulated", simulated, read_manifest(simulated).to_pylist(), settings.simulated, settings),
        *_choose("real", layout.REAL_CLIPS, real_rows, settings.real, settings),
    ]
    captions = {row["id"]: row["caption"] for row in pq.read_table(layout.CAPTIONS).to_pylist()}
    return (_described(shortened(read_clip(folder, row), settings.frames, crf), captions) for folder, row in chosen)


def _choose(name: str, folder: Path, rows: list[Row], count: int, settings: Cases) -> list[tuple[Path, Row]]:
    if not count:
        return []
    candidates = []
    traits = []
    for row in rows:
        clip = read_clip(folder, row)
        if suitable(clip, settings):
            candidates.append((folder, row))
            traits.append([clip.meta.details.get("interaction"), clip.meta.scene, clip.meta.details.get("weather")])
    if len(candidates) < count:
        raise UserError(
            f"cases.{name} asks for {count} cases, and only {len(candidates)} of the {len(rows)} clips have "
            "two posed vehicles that are near enough and share enough of their view.\n"
            "Ask for fewer, or provide more clips."
        )
    return [candidates[index] for index in balanced(traits, count)]


def _described(clip: Clip, captions: dict[str, str]) -> Clip:
    description = clip.meta.description or captions[clip.id]
    return replace(clip, meta=clip.meta.model_copy(update={"description": description}))


def shortened(clip: Clip, frames: int, crf: int) -> Clip:
    if clip.meta.frames == frames:
        return clip
    assert clip.calibration is not None
    truth = clip.truth
    if truth:
        kept = truth.frames < frames
        boxes = None if truth.boxes is None else truth.boxes[:, :, kept]
        truth = Truth(truth.frames[kept], truth.depth[:, :, kept], boxes)
    calibration = Calibration(clip.calibration.world_from_camera[:frames], clip.calibration.intrinsics)
    actors = None if clip.actors is None else clip.actors.during(slice(frames))
    meta = clip.meta.model_copy(update={"frames": frames})
    return Clip.from_frames(clip.id, meta, clip.frames()[:, :, :frames], crf, calibration, truth, actors)
