"""A vision-language model in this process."""

from typing import Any

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from codrive.pipeline.caption.captioner import Answer
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.data import Caption


class LocalModel:
    requests = 1

    def __init__(self, settings: Caption, device: str) -> None:
        self.prompt = settings.prompt
        with loading(settings.model):
            self.processor: Any = AutoProcessor.from_pretrained(settings.model)
            model: Any = AutoModelForImageTextToText.from_pretrained(
                settings.model, dtype=torch.float32 if device == "cpu" else "auto", use_safetensors=True
            )
        self.model = model.to(device)
        # Tiling suits documents. On a small frame it repeats the work 13 times.
        self.processor.image_processor.do_image_splitting = False

    def ask(self, images: list[np.ndarray], max_tokens: int, temperature: float, seed: int) -> Answer:
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": self.prompt}]
        text = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(text=text, images=[images], return_tensors="pt").to(self.model.device)
        torch.manual_seed(seed)
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        tokens = self.model.generate(**inputs, max_new_tokens=max_tokens, **sampling)[0, inputs["input_ids"].shape[1] :]
        return Answer(self.processor.decode(tokens, skip_special_tokens=True), len(tokens) < max_tokens)

    def close(self) -> None:
        del self.model
