"""The condition tokens of each rig: image, glyph and text tokens in the backbone's order, without their padding."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

TEXT, GLYPHS, IMAGE = range(3)  # rows of the backbone's `cond_type_embed`


def embed_conditions(
    model: Any,
    timestep: Tensor,
    vehicles: int,
    text: tuple[Tensor, Tensor],
    glyphs: tuple[Tensor | None, Tensor | None],
    image_embeds: Float[Tensor, "batch *vehicle image width"] | None,
) -> tuple[Float[Tensor, "rig condition width"], tuple[int, ...]]:
    """Each rig's tokens, filled up to the longest, and how many are real."""
    types = model.cond_type_embed(torch.arange(3, device=timestep.device))
    tokens, real = _trimmed(*text)
    embedded = model.context_embedder(tokens, timestep, None if real.all() else real.to(tokens.device)) + types[TEXT]
    rows = _real_rows(embedded, real)
    if glyphs[0] is not None and glyphs[1] is not None and glyphs[1].any():
        tokens, real = _trimmed(glyphs[0], glyphs[1])
        glyph_rows = _real_rows(model.context_embedder_2(tokens.to(types.dtype)) + types[GLYPHS], real)
        rows = [torch.cat(parts) for parts in zip(glyph_rows, rows, strict=True)]
    rows = [row for row in rows for _ in range(vehicles)]
    # As in the stock model, all-zero image embeddings mean text-to-video.
    if image_embeds is not None and image_embeds.any():
        images = model.image_embedder(image_embeds.to(types.dtype)) + types[IMAGE]
        images = images.flatten(0, 1) if images.ndim == 4 else images.repeat_interleave(vehicles, dim=0)
        rows = [torch.cat(parts) for parts in zip(images, rows, strict=True)]
    return pad_sequence(rows, batch_first=True), tuple(len(row) for row in rows)


def _trimmed(tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the positions that are padding in every sample."""
    used = mask.bool().any(dim=0)
    return tokens[:, used], mask.bool()[:, used]


def _real_rows(tokens: Tensor, real: Tensor) -> list[Tensor]:
    return list(tokens[real].split(real.sum(dim=1).tolist()))
