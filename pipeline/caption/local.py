"""Captions from a vision-language model in this process."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.devices import loading
from codrive.pipeline.params.data import Caption


class Captioner:
    def __init__(self, settings: Caption, clips: Path, device: str) -> None:
        self.settings, self.clips = settings, clips
        with loading(settings.model):
            self.processor: Any = AutoProcessor.from_pretrained(settings.model)
            model: Any = AutoModelForImageTextToText.from_pretrained(
                settings.model, dtype=torch.float32, use_safetensors=True
            )
        self.model = model.to(device)
        # Tiling suits documents. On a small frame it repeats the work 13 times.
        self.processor.image_processor.do_image_splitting = False

    def __call__(self, rows: list[Row], folder: Path) -> None:
        captions = {row["id"]: self.caption(read_clip(self.clips, row)) for row in rows}
        (folder / "captions.json").write_text(json.dumps(captions))

    def caption(self, clip: Clip) -> str:
        video = clip.frames()[0, len(clip.meta.views) // 2]
        images = list(video[np.linspace(0, len(video) - 1, self.settings.frames).round().astype(int)])
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": self.settings.prompt}]
        text = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(text=text, images=[images], return_tensors="pt").to(self.model.device)
        tokens = self.model.generate(**inputs, max_new_tokens=self.settings.max_tokens, do_sample=False)
        return str(self.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)).strip()
