"""Timing, peak memory, and the form of a result."""

import ctypes
import os
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    baseline: float
    unit: str
    target: float | None  # for the ratio
    is_cost: bool = True

    @property
    def ratio(self) -> float:
        """Higher is better."""
        return self.baseline / self.ours if self.is_cost else self.ours / self.baseline

    @property
    def met(self) -> bool | None:
        return None if self.target is None else bool(self.ratio >= self.target)

    def __str__(self) -> str:
        verdict = "" if self.target is None else f" ({'meets' if self.met else 'MISSES'} {self.target:.3g}x)"
        return f"{self.name}: {self.ours:.4g} against {self.baseline:.4g} {self.unit}, {self.ratio:.2f}x{verdict}"


def hardware() -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    gpu = [torch.cuda.get_device_name()] if ON_GPU else []
    return ", ".join([*cpu, f"{len(os.sched_getaffinity(0))} cores", *gpu])


def seconds(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each rival's median. They take turns, so that a busy spell hits all alike."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for rival, own in zip(rivals, times, strict=True):
            started = time.perf_counter()
            rival()
            if ON_GPU:
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


@contextmanager
def resident_peak(peaks: list[float]) -> Iterator[None]:
    """Appends the most that this process and its children grew by, in MB, as sampled ten times a second."""

    import psutil  # here, as the GPU check does without it

    def resident() -> float:
        total = 0
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total / 1e6

    def watch() -> None:
        while not done.wait(0.1):
            samples.append(resident())

    ctypes.CDLL(None).malloc_trim(0)  # else memory that was freed earlier is reused unseen
    samples = [resident()]
    done = threading.Event()
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield
    done.set()
    watcher.join()
    peaks.append(max(*samples, resident(), samples[0] + 1) - samples[0])


def race(
    name: str, ours: Callable[[], object], baseline: Callable[[], object], target: float | None, rounds: int = 3
) -> Iterator[Result]:
    """Time and resident memory. Memory is watched in the first round only, since watching takes some time."""
    peaks: list[float] = []

    def watched(rival: Callable[[], object]) -> None:
        with resident_peak(peaks) if len(peaks) < 2 else nullcontext():
            rival()

    fast, slow = seconds(partial(watched, ours), partial(watched, baseline), rounds=rounds)
    yield Result(f"{name}: time", fast, slow, "s", target)
    yield Result(f"{name}: memory", peaks[0], peaks[1], "MB", None)


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most tensor memory that `work` holds at once, beyond what was held before."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    assert profile.profiler is not None and profile.profiler.kineto_results is not None  # noqa: PT018
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return changes.cumsum(0).max().item() / 1e6
