"""How many clips each stage will have: counted where a source has been ingested, else from its published size."""

from collections import Counter
from dataclasses import dataclass

from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.root import REAL, SIMULATED, Params
from codrive.pipeline.params.training import Task, TrainingStage

# Training scenes, frames in each at 10 Hz, views, and whether they have poses. OpenDV is counted in hours.
PUBLISHED = {
    "nuscenes": (700, 195, 3, True),
    "waymo": (798, 198, 3, True),
    "pandaset": (103, 80, 3, True),
    "covla": (10_000, 300, 1, True),
    "opendv": (1_700, 36_000, 1, False),
}


@dataclass(frozen=True)
class ClipGroup:
    """Training clips of one source that are alike. If the count is not known, nor is the rest."""

    source: str
    count: int | None
    vehicles: int = 1
    views: int = 1
    posed: bool = False
    frames: int = 0

    @property
    def videos(self) -> int:
        return (self.count or 0) * self.vehicles * self.views

    def suits(self, task: Task, cameras: bool, frames: int) -> bool:
        if self.count is None:
            return True
        has_rig = self.vehicles >= task.vehicles and self.views >= task.min_views
        return self.count > 0 and has_rig and self.frames >= frames and (self.posed or not cameras)


def clip_groups(params: Params) -> list[ClipGroup]:
    frames = params.clips.frames
    sets = params.simulate.sets
    groups = [ClipGroup(name, sets[name].cases, sets[name].vehicles, 3, True, frames) for name in SIMULATED]
    ingested = _ingested()
    for name, source in params.sources.items():
        if counted := [group for group in ingested if group.source == name]:
            groups += counted
        elif source.kind in PUBLISHED:
            scenes, length, views, posed = PUBLISHED[source.kind]
            count = scenes * (max(length - frames, 0) // (source.stride or frames) + 1)
            groups.append(ClipGroup(name, count, 1, views, posed, frames))
        else:
            groups.append(ClipGroup(name, None))
    return groups


def _ingested() -> list[ClipGroup]:
    if not (manifest := layout.REAL_CLIPS / "manifest.parquet").exists():
        return []
    import pyarrow.parquet as pq

    columns = pq.read_table(manifest, columns=["split", "source", "vehicles", "views", "posed", "frames"]).to_pydict()
    counts = Counter(zip(*columns.values(), strict=True))
    return [
        ClipGroup(source, count if split == "train" else 0, *kind) for (split, source, *kind), count in counts.items()
    ]


def clips_for(name: str, stage: TrainingStage, groups: list[ClipGroup], params: Params) -> int | None:
    """None if a source's size is not known yet. A task that will find no clip is refused, as `select` would."""
    held_out = () if params.cases.train_on_the_rest else params.cases.real_sources
    shortest = max((min(shape.frames for shape in phase.shapes) for phase in stage.phases if phase.shapes), default=1)

    def suitable(task: Task, sources: tuple[str, ...]) -> set[int]:
        names = {*sources, *(params.sources.keys() - held_out if REAL in sources else ())}
        return {
            index
            for index, group in enumerate(groups)
            if group.source in names and group.suits(task, stage.cameras, shortest)
        }

    used: set[int] = set()
    for task in stage.tasks:
        if not (found := suitable(task, task.sources) or suitable(task, task.fallback)):
            raise UserError(
                f"a task of train.{name} will find no suitable clip in {', '.join(task.sources)}.\n"
                "Add a source, give the task a `fallback`, or set the stage's steps to 0."
            )
        used |= found
    counts = [groups[index].count for index in used]
    return None if None in counts else sum(filter(None, counts))
