"""Timing, peak memory, and the form of a result."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    baseline: float
    unit: str
    target: float | None  # for the ratio

    @property
    def ratio(self) -> float:
        """Both figures are costs, so higher is better."""
        return self.baseline / self.ours


def seconds(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each rival's median. They take turns, so that a busy spell hits all alike."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for rival, own in zip(rivals, times, strict=True):
            started = time.perf_counter()
            rival()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most tensor memory that `work` holds at once, beyond what was held before."""
    if DEVICE.type == "cuda":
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
