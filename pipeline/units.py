"""The one way in which stages do many similar jobs: in parallel, with progress, retries and resume."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from codrive.pipeline.errors import UserError
from codrive.pipeline.progress import Progress, say
from codrive.pipeline.seeds import digest

Unit = TypeVar("Unit")
Worker = Callable[[Unit, Path], None]  # does one unit, and writes its result into the given empty folder
ATTEMPTS = 3


class Publisher(Generic[Unit]):
    """Runs a worker so that a unit's folder appears whole or not at all."""

    def __init__(self, make_worker: Callable[[], Worker[Unit]]) -> None:
        self.make_worker = make_worker
        self.worker: Worker[Unit] | None = None

    def run(self, unit: Unit, folder: Path) -> None:
        if folder.exists():  # an earlier attempt died after publishing
            return
        worker, self.worker = self.worker or self.make_worker(), None  # a worker that fails is not used again
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
            result = Path(scratch, "result")
            result.mkdir()
            worker(unit, result)
            for path in filter(Path.is_file, result.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            result.rename(folder)
        self.worker = worker


def run_units(
    title: str,
    units: Mapping[str, Unit],
    make_worker: Callable[[], Worker[Unit]],
    store: Path,
    key: str,
    workers: int = 1,
    gpus: bool = False,
) -> dict[str, Path]:
    """Return each unit's result folder, doing only those that `store` does not hold yet.

    A result is kept under a hash of the unit and of `key`, which must cover everything else that decides it.
    Zero workers means one for each core.
    """
    store = store.absolute()
    store.mkdir(parents=True, exist_ok=True)
    folders = {name: store / digest(key, name, unit) for name, unit in units.items()}
    todo = {name: (units[name], folder) for name, folder in folders.items() if not folder.exists()}
    if len(todo) < len(units):
        say(f"{title}: {len(units) - len(todo)} of {len(units)} already done")
    if todo:
        workers = min(workers or os.cpu_count() or 1, len(todo))
        with Progress(title, len(todo)) as progress:
            for _ in _on_ray(todo, make_worker, workers, gpus) if workers > 1 else _in_process(todo, make_worker):
                progress.advance()
    # Only now: a run that was started with a mistyped setting and stopped has then cost nothing.
    for stale in set(store.iterdir()) - set(folders.values()):
        shutil.rmtree(stale)
    return folders


def _retry_or_raise(name: str, error: BaseException, attempt: int) -> None:
    if isinstance(error, UserError) or attempt == ATTEMPTS:
        raise error
    say(f"{name} failed and is tried again: {type(error).__name__}: {error}")


def _in_process(todo: dict[str, tuple[Unit, Path]], make_worker: Callable[[], Worker[Unit]]) -> Iterator[str]:
    publisher = Publisher(make_worker)
    for name, job in todo.items():
        for attempt in range(1, ATTEMPTS + 1):
            try:
                publisher.run(*job)
                break
            except Exception as error:
                _retry_or_raise(name, error, attempt)
        yield name


def _on_ray(
    todo: dict[str, tuple[Unit, Path]], make_worker: Callable[[], Worker[Unit]], workers: int, gpus: bool
) -> Iterator[str]:
    from codrive.pipeline.cluster import connected_ray

    with connected_ray(workers, workers * gpus) as ray:
        spawn = ray.remote(num_cpus=1, num_gpus=int(gpus))(Publisher).remote
        idle = [spawn(make_worker) for _ in range(workers)]
        waiting = [(name, 1) for name in reversed(todo)]
        running = {}
        while waiting or running:
            while waiting and idle:
                (name, attempt), actor = waiting.pop(), idle.pop()
                running[actor.run.remote(*todo[name])] = name, attempt, actor
            (finished,), _ = ray.wait(list(running))
            name, attempt, actor = running.pop(finished)
            try:
                ray.get(finished)
            except ray.exceptions.RayError as error:
                _retry_or_raise(name, getattr(error, "cause", None) or error, attempt)
                waiting.append((name, attempt + 1))
                ray.kill(actor)
                actor = spawn(make_worker)
            else:
                yield name
            idle.append(actor)
