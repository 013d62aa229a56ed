"""Asking a vision-language model until it gives a usable caption."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.clips.video import decode_video
from codrive.pipeline.params.data import Caption

ATTEMPTS = 3
RETRY_TEMPERATURE = 0.7  # the first attempt is greedy, and would only repeat itself
CUT_OFF = "cut off"
RESULT = "captions.json"
REFUSAL = re.compile(
    r"\W*(sorry|unfortunately|as an ai|i(.m| am) (sorry|unable|not able)|i (can.?no?t|can.t|apologi))", re.IGNORECASE
)


class Answer(NamedTuple):
    text: str
    finished: bool


class Question(NamedTuple):
    images: Callable[[], list[np.ndarray]]  # decoded only when their turn comes
    max_tokens: int


class CaptionModel(Protocol):
    def ask(self, questions: Sequence[Question], temperature: float, seed: int) -> list[Answer]: ...

    def close(self) -> None: ...


class Captioner:
    def __init__(self, load: Callable[[], CaptionModel], settings: Caption, clips: Path) -> None:
        self.model = load()
        self.settings = settings
        self.clips = clips

    def __call__(self, rows: list[Row], folder: Path) -> None:
        """Writes each clip's caption, or an empty one and why."""
        waiting = {row["id"]: Question(partial(self._images, row), self.settings.max_tokens) for row in rows}
        results: dict[str, tuple[str, str | None]] = {}
        for attempt in range(ATTEMPTS):
            answers = self.model.ask(list(waiting.values()), RETRY_TEMPERATURE if attempt else 0.0, attempt)
            for (id, question), answer in zip(list(waiting.items()), answers, strict=True):
                _, failure = results[id] = _judged(answer)
                if failure is None:
                    del waiting[id]
                elif failure == CUT_OFF:
                    waiting[id] = question._replace(max_tokens=2 * question.max_tokens)
        (folder / RESULT).write_text(json.dumps(results))

    def _images(self, row: Row) -> list[np.ndarray]:
        clip = read_clip(self.clips, row)
        count = self.settings.frames
        moments = np.unique(((np.arange(count) + 0.5) / count * clip.meta.frames).astype(int))
        return list(decode_video(clip.videos[clip.meta.cameras[clip.meta.front]], moments.tolist()))

    def close(self) -> None:
        self.model.close()


def _judged(answer: Answer) -> tuple[str, str | None]:
    caption = without_motion(" ".join(answer.text.split()))
    if REFUSAL.match(answer.text):
        return "", "refused"
    if not answer.finished:
        return "", CUT_OFF
    if not re.search(r"\w", caption):
        return "", "only about the motion" if answer.text.strip() else "empty"
    return caption, None
