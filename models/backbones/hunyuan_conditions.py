"""HunyuanVideo-1.5's condition tokens for each rig: image, glyph and text tokens in that order, without padding."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from codrive.models.backbones.family import ConditionTokens, DenoiserInputs

TEXT, GLYPHS, IMAGE = range(3)  # rows of the backbone's `cond_type_embed`


def embed_conditions(model: Any, inputs: DenoiserInputs) -> ConditionTokens:
    """Each rig's tokens, filled up to the longest, and how many are real."""
    vehicles = inputs.grid.vehicles
    timestep = inputs.timestep[:, 0 if inputs.context else -1]
    types = model.cond_type_embed(torch.arange(3, device=timestep.device))
    tokens, real = _trimmed(inputs.text, inputs.text_mask)
    embedded = model.context_embedder(tokens, timestep, None if real.all() else real.to(tokens.device)) + types[TEXT]
    rows = _real_rows(embedded, real)

    glyph_mask = inputs.extras.get("encoder_attention_mask_2")
    if glyph_mask is not None and glyph_mask.any():
        tokens, real = _trimmed(inputs.extras["encoder_hidden_states_2"], glyph_mask)
        glyph_rows = _real_rows(model.context_embedder_2(tokens.to(types.dtype)) + types[GLYPHS], real)
        rows = [torch.cat(parts) for parts in zip(glyph_rows, rows, strict=True)]
    rows = [row for row in rows for _ in range(vehicles)]

    # As in the stock model, all-zero image embeddings mean text-to-video.
    image_embeds = inputs.extras.get("image_embeds")
    if image_embeds is not None and image_embeds.any():
        images = model.image_embedder(image_embeds.to(types.dtype)) + types[IMAGE]
        images = images.flatten(0, 1) if images.ndim == 4 else images.repeat_interleave(vehicles, dim=0)
        rows = [torch.cat(parts) for parts in zip(images, rows, strict=True)]
    tokens = pad_sequence(rows, batch_first=True)
    if model.caption_bucket:  # cuDNN makes a plan for each exact shape
        tokens = torch.nn.functional.pad(tokens, (0, 0, 0, -tokens.shape[1] % model.caption_bucket))
    return ConditionTokens(tokens, tuple(len(row) for row in rows))


def _trimmed(tokens: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Drop the positions that are padding in every sample."""
    real = torch.ones(tokens.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
    used = real.any(dim=0)
    return tokens[:, used], real[:, used]


def _real_rows(tokens: Tensor, real: Tensor) -> list[Tensor]:
    return list(tokens[real].split(real.sum(dim=1).tolist()))
