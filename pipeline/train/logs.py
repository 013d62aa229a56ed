"""Training curves, through DVCLive."""

import logging
from collections import Counter
from pathlib import Path

from dvclive import Live

LOG_EVERY = 10
Step = dict[str, float]


class Log:
    """Writes the mean of every few steps. A resumed run gives it the earlier steps again."""

    def __init__(self, folder: Path) -> None:
        logging.getLogger("dvclive").setLevel(logging.ERROR)
        self.live = Live(str(folder), save_dvc_exp=False, dvcyaml=None)
        self.waiting: list[Step] = []
        self.steps = 0

    def add(self, values: Step) -> None:
        self.steps += 1
        self.waiting.append(values)
        if len(self.waiting) == LOG_EVERY:
            self._flush()

    def close(self, samples: Counter[str]) -> None:
        self._flush()
        self.live.summary["samples"] = dict(sorted(samples.items()))
        self.live.end()

    def _flush(self) -> None:
        if self.waiting:
            self.live.step = self.steps
            for name in self.waiting[0]:
                self.live.log_metric(name, sum(values[name] for values in self.waiting) / len(self.waiting))
            self.live.make_summary()
            self.waiting.clear()
