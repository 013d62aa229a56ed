"""Progress and time left: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

LOG_EVERY = 20.0  # seconds
console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def say_table(rows: Mapping[str, Mapping[str, float | None]]) -> None:
    for name, values in rows.items():
        say(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in values.items() if value is not None))


class Progress:
    def __init__(self, title: str, total: int, done: int = 0, quiet: bool = False) -> None:
        self.title = title
        self.total = total
        self.done = self.done_before = done
        self.quiet = quiet
        self.note = ""
        self.started = self.logged = time.monotonic()
        self.bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=quiet or not console.is_terminal,
        )
        self.task = self.bar.add_task(title, total=total, completed=done)

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()
        if not self.quiet:
            say(f"{self.title}: {self.done}/{self.total} in {_clock(time.monotonic() - self.started)}{self.note}")

    def advance(self, note: str = "") -> None:
        self.done += 1
        self.note = f", {note}" if note else ""
        now = time.monotonic()
        left = (now - self.started) / (self.done - self.done_before) * (self.total - self.done)
        line = f"{self.title}: {self.done}/{self.total}, {_clock(left)} left{self.note}"
        self.bar.update(self.task, completed=self.done, description=line)
        if not self.quiet and not console.is_terminal and now - self.logged > LOG_EVERY:
            self.logged = now
            say(line)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
