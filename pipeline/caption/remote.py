"""A vision-language model behind vLLM's chat endpoint."""

import base64
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import httpx
import numpy as np

from codrive.pipeline.caption.captioner import Answer, Question
from codrive.pipeline.caption.server import VllmServer, client_for
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.data import Caption, Vllm
from codrive.pipeline.runner.units import worker_slot


class RemoteModel:
    """A lost connection raises. The unit is then tried again by a new worker, which starts or awaits the server."""

    def __init__(self, settings: Caption, vllm: Vllm, logs: Path) -> None:
        self.settings = settings
        self.requests = vllm.requests
        self.server = VllmServer(vllm, settings.model, worker_slot(), logs)
        self.client = client_for(self.server.url, vllm.timeout)

    def ask(self, questions: Sequence[Question], temperature: float, seed: int) -> list[Answer]:
        # Decoding releases the interpreter's lock, so some threads prepare frames while others wait for answers.
        with ThreadPoolExecutor(self.requests) as pool:
            return list(pool.map(partial(self._request, temperature=temperature, seed=seed), questions))

    def _request(self, question: Question, temperature: float, seed: int) -> Answer:
        # Images, not a video: the server would sample a video's frames in its own way.
        pictures = [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in question.images()]
        message = {"role": "user", "content": [*pictures, {"type": "text", "text": self.settings.prompt}]}
        sampling = {"max_tokens": question.max_tokens, "temperature": temperature, "seed": seed}
        response = self.client.post(
            "chat/completions", json={"model": self.settings.model, "messages": [message], **sampling}
        )
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise UserError(f"{self.server.url} wants its key. Put it in the environment, as VLLM_API_KEY.")
        if response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            key = os.environ.get("VLLM_API_KEY", "").strip()
            reason = response.text.replace(key, "…") if key else response.text
            raise UserError(f"{self.server.url} refused a request: {reason[:400]}")
        choice = response.raise_for_status().json()["choices"][0]
        text = re.sub(r"(?s)^.*</think>", "", choice["message"].get("content") or "")
        return Answer(text, choice["finish_reason"] != "length")

    def close(self) -> None:
        self.client.close()
        self.server.close()


def _data_url(image: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
