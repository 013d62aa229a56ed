"""Whole sources to sets of clips, a recording at a time."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av

from codrive.pipeline.clips.shards import merge_sets, write_shard
from codrive.pipeline.errors import BadRecording, UserError
from codrive.pipeline.ingest.cutting import cut_clips, scene_id
from codrive.pipeline.ingest.scenes import Recording
from codrive.pipeline.ingest.video_source import find_recordings
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.progress import say
from codrive.pipeline.seeds import digest
from codrive.pipeline.units import Crew, run_units

REASON = "reason.txt"
SHOWN = 10  # rejections; rejected.json has all of them


@dataclass(frozen=True)
class Job:
    name: str
    source: Source
    recording: Recording


@dataclass(frozen=True)
class Cutter:
    size: ClipSize

    def __call__(self, job: Job, folder: Path) -> None:
        shard = scene_id(job.name, job.recording)
        try:
            write_shard(folder, shard, cut_clips(job.name, job.source, job.recording, self.size))
        except (BadRecording, av.FFmpegError) as error:
            write_shard(folder, shard, [])
            reason = f"it cannot be decoded: {error.strerror}" if isinstance(error, av.FFmpegError) else str(error)
            (folder / REASON).write_text(reason, errors="replace")


def ingest(sources: Mapping[str, Source], size: ClipSize, out: Path, store: Path, code: str, workers: int) -> int:
    """Write one set of clips from all the sources, with `rejected.json`, and return how many clips it has."""
    jobs = {
        scene_id(name, recording): Job(name, source, recording)
        for name, source in sorted(sources.items())
        for recording in find_recordings(source.root)
    }
    folders = run_units("Cutting recordings", jobs, partial(Cutter, size), store, digest(code, size), Crew(workers))
    rejected: dict[str, dict[str, str]] = {name: {} for name in sorted(sources)}
    for key, job in jobs.items():
        if (folders[key] / REASON).exists():
            rejected[job.name][job.recording.name] = (folders[key] / REASON).read_text()
            shutil.rmtree(folders.pop(key))  # the cause may be mended without the file changing
    for name, reasons in rejected.items():
        lines = [f"{recording}: {reason}" for recording, reason in list(reasons.items())[:SHOWN]]
        if len(reasons) == sum(job.name == name for job in jobs.values()):
            raise UserError("\n".join([f"{sources[name].root} gives no clips.", *lines]))
        if reasons:
            say("\n  ".join([f"{name}: {len(reasons)} recordings left out (see {out / 'rejected.json'})", *lines]))
    count = merge_sets(folders.values(), out)
    (out / "rejected.json").write_text(json.dumps(rejected, indent=1))
    return count
