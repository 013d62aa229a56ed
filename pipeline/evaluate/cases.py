"""The cases: clips that the workspace does not train on, chosen and cut to length."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from codrive.pipeline.clips.format import Clip, Truth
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
    return _cut(chosen, settings.frames, crf)


def held_out_cases(settings: Cases, crf: int) -> Iterator[Clip]:
    """Clips of the sources' test split: as many of each source as of any other, and evenly spread over its clips."""
    sources = defaultdict(list)
    for row in read_manifest(layout.REAL_CLIPS).filter(pc.field("split") == "test").to_pylist():
        if row["frames"] >= settings.frames:
            sources[row["source"]].append(row)
    chosen: list[Row] = []
    for done, rows in enumerate(sorted(sources.values(), key=len)):
        count = min(len(rows), (settings.held_out - len(chosen)) // (len(sources) - done))
        chosen += [rows[(2 * place + 1) * len(rows) // (2 * count)] for place in range(count)]
    return _cut([(layout.REAL_CLIPS, row) for row in chosen], settings.frames, crf)


def _cut(chosen: list[tuple[Path, Row]], frames: int, crf: int) -> Iterator[Clip]:
    captions = {row["id"]: row["caption"] for row in pq.read_table(layout.CAPTIONS).to_pylist()}
    return (_described(shortened(read_clip(folder, row), frames, crf), captions) for folder, row in chosen)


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
    description = clip.meta.description or captions.get(clip.id)
    return replace(clip, meta=clip.meta.model_copy(update={"description": description}))


def shortened(clip: Clip, frames: int, crf: int) -> Clip:
    if clip.meta.frames == frames:
        return clip
    truth = clip.truth
    if truth:
        kept = truth.frames < frames
        boxes = None if truth.boxes is None else truth.boxes[:, :, kept]
        truth = Truth(truth.frames[kept], truth.depth[:, :, kept], boxes)
    calibration = clip.calibration
    if calibration:
        calibration = replace(calibration, world_from_camera=calibration.world_from_camera[:frames])
    actors = None if clip.actors is None else clip.actors.during(slice(frames))
    meta = clip.meta.model_copy(update={"frames": frames})
    return Clip.from_frames(clip.id, meta, clip.frames()[:, :, :frames], crf, calibration, truth, actors, clip.vehicles)
