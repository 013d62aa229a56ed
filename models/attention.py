"""Local and global attention with the camera branch (equations 2, 3, 6 and 23).

Each vehicle's rig is one batch entry, with its own copy of the condition tokens. Local attention is then ordinary
attention, and global attention only adds the other rigs' keys. Nothing needs a mask.
"""

from dataclasses import dataclass
from itertools import groupby

import torch
import torch.nn.functional as F
from diffusers.models.attention_processor import Attention
from diffusers.models.normalization import RMSNorm
from jaxtyping import Complex, Float
from torch import Tensor

from codrive.models.cameras import CameraTransforms

Heads = Float[Tensor, "rig token head channel"]


@dataclass(frozen=True)
class AttentionPlan:
    """What a block attends to. It travels in the place of the stock block's attention mask."""

    rigs_together: int  # 1 in local blocks, the number of vehicles in global ones
    condition_lengths: tuple[int, ...]  # real condition tokens of each rig; they come first
    cameras: CameraTransforms | None


class CoDriveAttention:
    """An attention processor for the stock dual-stream block."""

    def __call__(
        self,
        attn: Attention,
        hidden_states: Float[Tensor, "rig video width"],
        encoder_hidden_states: Float[Tensor, "rig condition width"],
        attention_mask: AttentionPlan,
        image_rotary_emb: Complex[Tensor, "rig video 1 pair"],
    ) -> tuple[Tensor, Tensor]:
        plan = attention_mask
        query, key, value = _heads(hidden_states, attn.heads, attn.to_q, attn.to_k, attn.to_v)
        query, key = _normalise(query, attn.norm_q), _normalise(key, attn.norm_k)
        text_query, text_key, text_value = _heads(
            encoder_hidden_states, attn.heads, attn.add_q_proj, attn.add_k_proj, attn.add_v_proj
        )
        text_query, text_key = _normalise(text_query, attn.norm_added_q), _normalise(text_key, attn.norm_added_k)

        def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
            keys, values = _gather(keys, text_key, plan.rigs_together), _gather(values, text_value, plan.rigs_together)
            return _attend_unpadded(queries, keys, values, text_key.shape[1], plan.condition_lengths)

        joint = attend(
            torch.cat([_rotate(query, image_rotary_emb), text_query], 1), _rotate(key, image_rotary_emb), value
        )
        video, text = joint.flatten(2).split([query.shape[1], text_query.shape[1]], dim=1)
        video = attn.to_out[0](video)
        if (cameras := plan.cameras) is not None:
            seen = attend(
                cameras.apply(query, cameras.query), cameras.apply(key, cameras.key), cameras.apply(value, cameras.key)
            )
            video = video + attn.to_camera_out(cameras.apply(seen, cameras.output).flatten(2))
        return video, attn.to_add_out(text)


def _heads(tokens: Tensor, heads: int, *projections: torch.nn.Module) -> list[Heads]:
    return [projection(tokens).unflatten(2, (heads, -1)) for projection in projections]


def _normalise(features: Heads, norm: RMSNorm) -> Heads:
    return F.rms_norm(features, features.shape[-1:], norm.weight.to(features.dtype), norm.eps)


def _rotate(features: Heads, turns: Complex[Tensor, "rig video 1 pair"]) -> Heads:
    pairs = torch.view_as_complex(features.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(features.dtype)


def _gather(video: Heads, conditions: Heads, together: int) -> Heads:
    """For each rig: the video tokens of its whole group, then its own condition tokens."""
    group = video.reshape(-1, 1, together * video.shape[1], *video.shape[2:]).expand(-1, together, -1, -1, -1)
    return torch.cat([group, conditions.unflatten(0, (-1, together))], dim=2).flatten(0, 1)


def _attend_unpadded(query: Heads, key: Heads, value: Heads, slots: int, lengths: tuple[int, ...]) -> Heads:
    """One fused call for each run of rigs with equally many condition tokens, over real keys only."""
    runs = [(length, len(list(rigs))) for length, rigs in groupby(lengths)]
    sizes = [size for _, size in runs]
    outputs = []
    for (length, _), *parts in zip(runs, query.split(sizes), key.split(sizes), value.split(sizes), strict=True):
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        real = key.shape[1] - slots + length
        outputs.append(F.scaled_dot_product_attention(queries, keys[:, :, :real], values[:, :, :real]).transpose(1, 2))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
