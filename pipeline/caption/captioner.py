"""Asking a vision-language model until it gives a usable caption."""

import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.clips.video import decode_video
from codrive.pipeline.params.data import Caption

ATTEMPTS = 3
RETRY_TEMPERATURE = 0.7  # the first attempt is greedy, and would only repeat itself
RESULT = "captions.json"
REFUSAL = re.compile(
    r"\W*(sorry|unfortunately|as an ai|i(.m| am) (sorry|unable|not able)|i (can.?no?t|can.t|apologi))", re.IGNORECASE
)


class Answer(NamedTuple):
    text: str
    finished: bool


class CaptionModel(Protocol):
    requests: int  # that it takes at once

    def ask(self, images: list[np.ndarray], max_tokens: int, temperature: float, seed: int) -> Answer: ...

    def close(self) -> None: ...


class Captioner:
    def __init__(self, load: Callable[[], CaptionModel], settings: Caption, clips: Path) -> None:
        self.model = load()
        self.settings = settings
        self.clips = clips

    def __call__(self, rows: list[Row], folder: Path) -> None:
        # Decoding releases the interpreter's lock, so some threads prepare frames while others wait for answers.
        with ThreadPoolExecutor(self.model.requests) as pool:
            results = list(pool.map(self.caption, rows))
        (folder / RESULT).write_text(json.dumps({row["id"]: result for row, result in zip(rows, results, strict=True)}))

    def caption(self, row: Row) -> tuple[str, str | None]:
        """The caption, or an empty one and why."""
        clip = read_clip(self.clips, row)
        settings = self.settings
        moments = np.unique(((np.arange(settings.frames) + 0.5) / settings.frames * clip.meta.frames).astype(int))
        images = list(decode_video(clip.videos["a_center"], moments.tolist()))
        max_tokens = settings.max_tokens
        failure = None
        for attempt in range(ATTEMPTS):
            text, finished = self.model.ask(images, max_tokens, RETRY_TEMPERATURE * bool(attempt), attempt)
            caption = without_motion(" ".join(text.split()))
            if REFUSAL.match(text):
                failure = "refused"
            elif not finished:
                failure = "cut off"
                max_tokens = 2 * max_tokens
            elif not re.search(r"\w", caption):
                failure = "only about the motion" if text.strip() else "empty"
            else:
                return caption, None
        return "", failure

    def close(self) -> None:
        self.model.close()
