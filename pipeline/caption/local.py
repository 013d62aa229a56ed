"""A vision-language model in this process."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from codrive.pipeline.caption.captioner import Answer, Question
from codrive.pipeline.model_io.loading import loading
from codrive.pipeline.params.data import Caption

BATCH = 8  # clips, which share each token's pass over the weights


def _has_fast_bf16(device: str) -> bool:
    """Most of the time goes into the image encoder's matrix products. Without these instructions, bf16 is slower."""
    capabilities = torch.cpu.get_capabilities()
    return device != "cpu" or any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


class LocalModel:
    def __init__(self, settings: Caption, device: str) -> None:
        self.prompt = settings.prompt
        with loading(settings.model):
            self.processor: Any = AutoProcessor.from_pretrained(settings.model, padding_side="left")
            model: Any = AutoModelForImageTextToText.from_pretrained(
                settings.model, dtype="auto" if _has_fast_bf16(device) else torch.float32, use_safetensors=True
            )
        self.model = model.to(device)
        # Tiling suits documents. On a small frame it repeats the work 13 times.
        self.processor.image_processor.do_image_splitting = False

    def ask(self, questions: Sequence[Question], temperature: float, seed: int) -> list[Answer]:
        batches = batched(questions, BATCH, strict=False)
        return [answer for batch in batches for answer in self._answer(batch, temperature, seed)]

    def _answer(self, questions: Sequence[Question], temperature: float, seed: int) -> list[Answer]:
        images = [question.images() for question in questions]
        texts = [self._chat(len(own)) for own in images]
        inputs = self.processor(text=texts, images=images, padding=True, return_tensors="pt").to(
            self.model.device, self.model.dtype
        )
        torch.manual_seed(seed)
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        longest = max(question.max_tokens for question in questions)
        outputs = self.model.generate(**inputs, max_new_tokens=longest, **sampling)[:, inputs["input_ids"].shape[1] :]
        endings = torch.tensor(self.model.generation_config.eos_token_id, device=outputs.device)
        answers = []
        for question, output in zip(questions, outputs, strict=True):
            tokens = output[: question.max_tokens]
            text = self.processor.decode(tokens, skip_special_tokens=True)
            answers.append(Answer(text, finished=bool(torch.isin(tokens, endings).any())))
        return answers

    def _chat(self, images: int) -> str:
        content = [*({"type": "image"} for _ in range(images)), {"type": "text", "text": self.prompt}]
        chat = [{"role": "user", "content": content}]
        return str(self.processor.apply_chat_template(chat, add_generation_prompt=True))

    def close(self) -> None:
        del self.model
