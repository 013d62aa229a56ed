"""Which clips each step sees, at which shape and learning rate. All follow from the seed and the step's number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, repeat

import numpy as np
import pyarrow as pa

from codrive.pipeline.core.seeds import random_stream, seed_of
from codrive.pipeline.params.training import Phase, Shape, Task, TrainingStage

GROUPS = 2  # of free drives, which take turns
SHORT_DRIVE = 4  # steps; half of the drives are no longer

type Draw = tuple[Task, Shape, np.ndarray]


@dataclass(frozen=True)
class TrainingStep:
    number: int
    task: Task
    shape: Shape
    rows: np.ndarray  # of the selection: the batch of all workers together
    learning_rate: float
    age: int = 0  # how many steps these clips' free drives have taken


def schedule(clips: pa.Table, stage: TrainingStage, warmup_steps: int, seed: int) -> Iterator[TrainingStep]:
    numbers = count()
    for index, phase in enumerate(stage.phases):
        draws = batches(clips, "train", stage, phase, seed_of(seed, index))
        first = sum(earlier.steps for earlier in stage.phases[:index])
        drives = _in_turns(draws, stage.longest_drive, first, seed) if stage.longest_drive else zip(draws, repeat(0))
        for within, number, (draw, age) in zip(range(phase.steps), numbers, drives, strict=False):
            line = phase.learning_rate + (phase.final_learning_rate - phase.learning_rate) * within / phase.steps
            yield TrainingStep(number, *draw, line * min(1, (number + 1) / (warmup_steps + 1)), age)


def between_drives(stage: TrainingStage, steps_taken: int) -> bool:
    """Whether no drive is under way. A checkpoint does not hold them."""
    return not stage.longest_drive or steps_taken % (GROUPS * stage.longest_drive) == 0


def _in_turns(draws: Iterator[Draw], longest: int, first: int, seed: int) -> Iterator[tuple[Draw, int]]:
    """The batch of each step from `first` on, and its age."""
    numbers = range(first, first + GROUPS)
    groups = [_drives(draws, longest, number // GROUPS, random_stream(seed, "drives", number)) for number in numbers]
    return chain.from_iterable(zip(*groups, strict=False))


def _drives(draws: Iterator[Draw], longest: int, turn: int, random: np.random.Generator) -> Iterator[tuple[Draw, int]]:
    """One group's turns. It keeps a batch for some of them, and never across a multiple of `longest`."""
    for draw in draws:
        wanted = 1 + int(random.integers(SHORT_DRIVE if random.random() < 0.5 else longest))
        life = min(wanted, longest - turn % longest)
        yield from ((draw, age) for age in range(life))
        turn += life


def batches(clips: pa.Table, split: str, stage: TrainingStage, phase: Phase, seed: int) -> Iterator[Draw]:
    """Without end, unless the split is empty. Each draws one task, so all workers are on the same."""
    tasks = np.where(clips["split"].to_numpy() == split, clips["task"].to_numpy(), -1)
    present = [index for index in range(len(stage.tasks)) if (tasks == index).any()]
    streams = {
        index: _epochs(clips, np.flatnonzero(tasks == index), stage.tasks[index], phase, seed_of(seed, index))
        for index in present
    }
    weights = np.array([stage.tasks[index].weight for index in present])
    random = random_stream(seed, "tasks")
    while present:
        index = int(random.choice(present, p=weights / weights.sum()))
        yield stage.tasks[index], *next(streams[index])


def _epochs(
    clips: pa.Table, rows: np.ndarray, task: Task, phase: Phase, seed: int
) -> Iterator[tuple[Shape, np.ndarray]]:
    """Each clip once an epoch, in batches of one shape."""
    own = np.column_stack([clips[name].to_numpy()[rows] for name in ("frames", "height", "width", "views")])
    own[:, 3] *= task.views == "all"
    choices = np.array([(shape.frames, shape.height, shape.width) for shape in phase.shapes])
    for epoch in count():
        random = random_stream(seed, epoch)
        shapes = own.copy()
        if phase.shapes:
            long_enough = own[:, :1] >= choices[:, 0]
            shapes[:, :3] = choices[(random.random(long_enough.shape) + long_enough).argmax(axis=1)]
        kinds, kind_of = np.unique(shapes, axis=0, return_inverse=True)
        found = []
        for kind, (frames, height, width, _) in enumerate(kinds.tolist()):
            alike = random.permutation(rows[kind_of == kind])
            shape = Shape(frames=frames, height=height, width=width)
            found += [(shape, batch) for batch in np.resize(alike, (-(-len(alike) // phase.batch), phase.batch))]
        yield from (found[index] for index in random.permutation(len(found)))
