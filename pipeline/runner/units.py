"""The one way in which stages do many similar jobs: in parallel, with progress, retries and resume."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import Progress, say
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.runner.cluster import connected_ray, on_cluster
from codrive.pipeline.runner.stores import LocalStore, Store

# Does one unit and writes its result into the given empty folder. It may have a `close` method.
type Worker[Unit] = Callable[[Unit, Path], Any]
type Jobs[Unit] = dict[str, tuple[Unit, str]]  # each unit with its entry in the store
ATTEMPTS = 3
SLOT = "CODRIVE_WORKER_SLOT"


@dataclass(frozen=True)
class WorkerPool:
    workers: int = 1  # 0 is one for each core
    gpus: float = 0  # for each worker
    isolated: bool = False  # even one worker gets a process of its own, because it may abort


def worker_slot() -> int:
    """This worker's number in its pool. A replacement inherits it."""
    return int(os.environ.get(SLOT, 0))


class Publisher[Unit]:
    def __init__(self, make_worker: Callable[[], Worker[Unit]], store: Store, slot: int = 0) -> None:
        os.environ[SLOT] = str(slot)
        self.make_worker = make_worker
        self.store = store
        self.worker: Worker[Unit] | None = None

    def run(self, unit: Unit, entry: str) -> Any:
        try:
            self.worker = self.worker or self.make_worker()
            with self.store.publishing(entry) as folder:
                return self.worker(unit, folder)
        except BaseException:
            self.close()  # a worker that has failed is not used again
            raise

    def close(self) -> None:
        close = getattr(self.worker, "close", None)
        self.worker = None
        if close:
            close()


def entries_of[Unit](units: Mapping[str, Unit], key: str) -> dict[str, str]:
    """Each unit's name in a store. `key` must cover all that decides the result and is not in the unit."""
    return {name: digest(key, name, unit) for name, unit in units.items()}


def fill_store[Unit](
    title: str,
    units: Mapping[str, Unit],
    make_worker: Callable[[], Worker[Unit]],
    store: Store,
    key: str,
    pool: WorkerPool,
    note: Callable[[Any], str] = lambda _: "",
) -> None:
    """Do the units that `store` does not hold yet. `note` turns what a worker returns into progress."""
    finished = store.entries()
    jobs = {name: (units[name], entry) for name, entry in entries_of(units, key).items() if entry not in finished}
    if len(jobs) < len(units):
        say(f"{title}: {len(units) - len(jobs)} of {len(units)} already done")
    if not jobs:
        return
    alone = min(pool.workers or os.cpu_count() or 1, len(jobs)) == 1 and not pool.isolated
    # A job's own process may be on a machine that is not meant for work.
    alone &= not on_cluster()
    with Progress(title, len(jobs)) as progress:
        for result in _in_process(jobs, make_worker, store) if alone else _on_ray(jobs, make_worker, store, pool):
            progress.advance(note(result))


def run_units[Unit](
    title: str,
    units: Mapping[str, Unit],
    make_worker: Callable[[], Worker[Unit]],
    root: Path,
    key: str,
    pool: WorkerPool,
    note: Callable[[Any], str] = lambda _: "",
) -> dict[str, Path]:
    """Return each unit's result folder in a private store, which is left holding nothing else."""
    store = LocalStore(root.absolute())
    entries = entries_of(units, key)
    fill_store(title, units, make_worker, store, key, pool, note)
    # Only now: a run that was started with a mistyped setting and stopped has then cost nothing.
    store.keep_only(set(entries.values()))
    return {name: store.root / entry for name, entry in entries.items()}


def _retry_or_raise(name: str, error: BaseException, attempt: int) -> None:
    if isinstance(error, UserError | MemoryError) or attempt == ATTEMPTS:
        raise error
    say(f"{name} failed and is tried again: {type(error).__name__}: {str(error).partition(os.linesep)[0]}")


def _in_process[Unit](jobs: Jobs[Unit], make_worker: Callable[[], Worker[Unit]], store: Store) -> Iterator[Any]:
    with closing(Publisher(make_worker, store)) as publisher:
        for name, job in jobs.items():
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    result = publisher.run(*job)
                    break
                except Exception as error:
                    _retry_or_raise(name, error, attempt)
            yield result


def _on_ray[Unit](
    jobs: Jobs[Unit], make_worker: Callable[[], Worker[Unit]], store: Store, pool: WorkerPool
) -> Iterator[Any]:
    wanted = min(pool.workers, len(jobs))
    with connected_ray(wanted, wanted * pool.gpus) as ray:
        spawn = ray.remote(num_cpus=1, num_gpus=pool.gpus)(Publisher).remote
        count = wanted or min(int(ray.cluster_resources()["CPU"]), len(jobs))
        actors = [spawn(make_worker, store, slot) for slot in range(count)]
        idle = list(range(count))
        waiting = [(name, 1) for name in reversed(jobs)]
        running: dict[Any, tuple[str, int, int]] = {}
        try:
            while waiting or running:
                while waiting and idle:
                    name, attempt = waiting.pop()
                    slot = idle.pop()
                    running[actors[slot].run.remote(*jobs[name])] = name, attempt, slot
                (finished,), _ = ray.wait(list(running))
                name, attempt, slot = running.pop(finished)
                idle.append(slot)
                try:
                    result = ray.get(finished)
                except ray.exceptions.RayError as error:
                    _retry_or_raise(name, getattr(error, "cause", None) or error, attempt)
                    waiting.append((name, attempt + 1))
                    ray.kill(actors[slot])
                    actors[slot] = spawn(make_worker, store, slot)
                else:
                    yield result
        finally:
            for slot in idle:
                with suppress(ray.exceptions.RayError):
                    ray.get(actors[slot].close.remote(), timeout=60)
