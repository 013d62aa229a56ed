"""The paper's block as it is written: the stock block on one wide sequence, a mask, and a second attention."""

from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.embeddings import apply_rotary_emb
from torch import Tensor


class LiteralAttention:
    """`projection` holds equation 5's matrix for each video token, and `vehicle` whose token it is, in local blocks."""

    def __init__(self, camera_out: torch.nn.Module | None, projection: Tensor, vehicle: Tensor | None) -> None:
        self.camera_out = camera_out
        self.vehicle = vehicle
        self.projection = projection.float()
        self.inverse = projection.inverse().float()

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: Tensor,
        image_rotary_emb: Any,
    ) -> tuple[Tensor, Tensor]:
        def heads(layers: list[Any], tokens: Tensor) -> list[Tensor]:
            return [layer(tokens).unflatten(2, (attn.heads, -1)) for layer in layers]

        query, key, value = heads([attn.to_q, attn.to_k, attn.to_v], hidden_states)
        text = heads([attn.add_q_proj, attn.add_k_proj, attn.add_v_proj], encoder_hidden_states)
        query = attn.norm_q(query)
        key = attn.norm_k(key)
        text[:2] = attn.norm_added_q(text[0]), attn.norm_added_k(text[1])
        count = query.shape[1]
        real = F.pad(attention_mask.bool(), (query.shape[1], 0), value=True)
        mask = real[:, None, None]  # over keys alone, which is cheaper than the stock model's square one
        if self.vehicle is not None:
            slots = text[0].shape[1]
            mask = mask & F.pad(self.vehicle[:, None] == self.vehicle, (0, slots, 0, slots), value=True)

        def attend(*video: Tensor) -> Tensor:
            joint = [torch.cat(pair, dim=1).transpose(1, 2) for pair in zip(video, text, strict=True)]
            return F.scaled_dot_product_attention(joint[0], joint[1], joint[2], attn_mask=mask).transpose(1, 2)

        def times(matrices: Tensor, features: Tensor) -> Tensor:
            groups = features.unflatten(-1, (-1, 4))
            return torch.einsum("tij,bthgj->bthgi", matrices.to(features.dtype), groups).flatten(-2)

        query_turned, key_turned = (apply_rotary_emb(each, image_rotary_emb, sequence_dim=1) for each in (query, key))
        main = attend(query_turned, key_turned, value).flatten(2)
        output = attn.to_out[0](main[:, :count])
        if self.camera_out:
            seen = attend(times(self.projection.mT, query), times(self.inverse, key), times(self.inverse, value))
            output = output + self.camera_out(times(self.projection, seen[:, :count]).flatten(2))
        return output, attn.to_add_out(main[:, count:])
