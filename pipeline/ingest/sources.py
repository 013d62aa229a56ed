"""Whole sources to one set of clips, a scene at a time."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import av
import cv2

from codrive.pipeline.clips.findings import FINDINGS, Findings, Rejection, read_findings
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import merge_sets, write_shard
from codrive.pipeline.core.errors import BadRecording, UserError, is_out_of_memory
from codrive.pipeline.core.files import visible_folders
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import digest, random_stream
from codrive.pipeline.ingest.adopting import adopt_clips
from codrive.pipeline.ingest.checks import FAULTS
from codrive.pipeline.ingest.cutting import cut_clips
from codrive.pipeline.ingest.readers import clips, covla, logs, nuscenes, opendv, openmars, pandaset, video, waymo
from codrive.pipeline.ingest.scenes import RecordedScene, StoredClips
from codrive.pipeline.params.data import ClipSize, Source
from codrive.pipeline.runner.units import WorkerPool, run_units

READERS: dict[str, Callable[[Source, ClipSize], Iterable[RecordedScene]]] = {
    "video": video.scenes,
    "logs": logs.scenes,
    "nuscenes": nuscenes.scenes,
    "waymo": waymo.scenes,
    "pandaset": pandaset.scenes,
    "opendv": opendv.scenes,
    "covla": covla.scenes,
    "openmars": openmars.scenes,
    "clips": clips.scenes,
}
WITHOUT_EFFECT = {"root": Path(), "val_share": 0, "max_bad_share": 0, "mini": False}  # on a scene that has its split
SHOWN = 5  # causes; the findings have all of them


def find_scenes(source: Source, size: ClipSize) -> list[RecordedScene]:
    """The source's scenes in the wanted splits, each with its split."""
    if not source.root.exists():
        raise UserError(f"{source.root} does not exist.")
    _require_all_folders(source.root)
    try:
        scenes = list(READERS[source.kind](source.model_copy(update={"root": source.root.absolute()}), size))
    except BadRecording as error:
        raise UserError(f"{error}.") from error
    # By a hash of the name, so that adding scenes to a large source moves no other.
    held_out = [random_stream("split", scene.group or scene.name).random() < source.val_share for scene in scenes]
    # Among a few recordings, one that is drawn would be a large part of all that there is to train on.
    is_modest = sum(held_out) <= 4 * source.val_share * len(scenes)
    leaves_some = (is_modest and not all(held_out)) or source.val_share == 1
    scenes = [
        scene.model_copy(update={"split": source.use_as or scene.split or ("val" if held and leaves_some else "train")})
        for scene, held in zip(scenes, held_out, strict=True)
    ]
    splits = set(source.splits)
    if source.held_out_end and "test" in splits:
        splits.add("train")  # for their ends
    if not (wanted := [scene for scene in scenes if scene.split in splits]):
        found = ", ".join(sorted({str(scene.split) for scene in scenes}))
        raise UserError(f"{source.root} has no scene in {', '.join(source.splits)}. It has: {found}.")
    return wanted


def _require_all_folders(root: Path) -> None:
    """The walk refuses folders that cannot be entered. A disk that is not mounted may also show as an empty one."""
    leaves = {}
    for folder, names in visible_folders(root):
        leaves[Path(folder)] = names
        leaves.pop(Path(folder).parent, None)
    if empty := [folder for folder, names in leaves.items() if not names and folder != root]:
        say(f"{len(empty)} folder(s) of {root} are empty, such as {empty[0]}. Is a disk not mounted?")


@dataclass(frozen=True)
class Job:
    name: str
    source: Source  # without the options that cannot change a scene's clips
    scene: RecordedScene


@dataclass(frozen=True)
class Cutter:
    size: ClipSize

    def __call__(self, job: Job, folder: Path) -> None:
        cv2.setNumThreads(1)  # there is a worker for each core
        shard = job.scene.id(job.name)
        findings = Findings(source=job.name, scene=job.scene.name)
        try:
            write_shard(folder, shard, self._clips(job, findings))
        except (BadRecording, av.FFmpegError) as error:
            if is_out_of_memory(error):
                raise MemoryError(f"{job.scene.name} could not be cut.") from error
            write_shard(folder, shard, [])
            cause = f"it cannot be decoded: {error.strerror}" if isinstance(error, av.FFmpegError) else str(error)
            findings.kept = []
            findings.rejected = [Rejection(reason=getattr(error, "reason", "unreadable"), cause=cause)]
        (folder / FINDINGS).write_bytes(findings.model_dump_json().encode() + b"\n")

    def _clips(self, job: Job, findings: Findings) -> Iterator[Clip]:
        opened = job.scene.open()
        if isinstance(opened, StoredClips):
            return adopt_clips(job.name, job.scene, opened, self.size, findings)
        return cut_clips(job.name, job.scene, opened, job.source, self.size, findings)


def ingest(sources: Mapping[str, Source], size: ClipSize, out: Path, store: Path, code: str, workers: int) -> int:
    """Write one set of clips from all the sources, with its findings, and return how many clips it has."""
    jobs = {
        scene.id(name): Job(name, source.model_copy(update=WITHOUT_EFFECT), scene)
        for name, source in sorted(sources.items())
        for scene in find_scenes(source, size)
    }
    folders = run_units("Cutting scenes", jobs, partial(Cutter, size), store, digest(code, size), WorkerPool(workers))
    findings = {folder: next(read_findings(folder)) for folder in folders.values()}
    try:
        for name, source in sorted(sources.items()):
            _judge(name, source, [scene for scene in findings.values() if scene.source == name])
        out.mkdir(parents=True, exist_ok=True)
        (out / FINDINGS).write_bytes(b"".join((folder / FINDINGS).read_bytes() for folder in findings))
        return merge_sets(findings, out)
    finally:
        for folder, scene in findings.items():
            if not scene.kept:  # the cause may be mended without the file changing
                shutil.rmtree(folder)


def _judge(name: str, source: Source, scenes: Sequence[Findings]) -> None:
    rejected = [(scene.scene, rejection) for scene in scenes for rejection in scene.rejected]
    rejected.sort(key=lambda pair: (pair[1].reason not in FAULTS, pair[1].reason == opendv.ABSENT))
    causes = [f"{scene}: {rejection.cause}" for scene, rejection in rejected[:SHOWN]]
    if not any(scene.kept for scene in scenes):
        raise UserError("\n".join([f"{source.root} gives no clips.", *causes]))
    present = [scene for scene in scenes if scene.kept or any(each.reason != opendv.ABSENT for each in scene.rejected)]
    lost = fmean(
        sum(rejection.reason in FAULTS for rejection in scene.rejected) / (len(scene.kept) + len(scene.rejected))
        for scene in present
    )
    if lost > source.max_bad_share:
        advice = f"Mend them, or raise sources.{name}.max_bad_share ({source.max_bad_share:g})."
        raise UserError(
            "\n".join([f"{lost:.0%} of {source.root} is lost to damaged or missing files.", *causes, advice])
        )
    if unread := sorted({camera for scene in scenes for camera in scene.unread_cameras}):
        advice = "`views: all` reads them" if source.views == "front" else "They need a lens in rig.yaml"
        say(f"{name}: the cameras {', '.join(unread)} are not read. {advice}.")
    if gaps := sum(scene.gaps for scene in scenes):
        say(f"{name}: frames are missing at {gaps:,} place(s). No clip spans such a gap.")
    if counts := Counter(rejection.reason for _, rejection in rejected):
        say("\n  ".join([f"{name}: left out " + ", ".join(f"{n} {reason}" for reason, n in counts.items()), *causes]))
