"""Local and global attention (equations 2, 3 and 23) with the camera branch, PRoPE (equation 6).

Each vehicle's rig is one batch entry, with its own copy of the condition tokens. Local attention is then ordinary
attention, and global attention only adds the other rigs' keys. Nothing needs a mask.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import cast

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
    image: tuple[int, int] = (1, 1)  # tokens in a view's height and width
    camera_pool: int = 1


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
        query, key, value = _heads(hidden_states, attn.heads, attn.to_q, attn.to_k, attn.to_v)
        text_query, text_key, text_value = _heads(
            encoder_hidden_states, attn.heads, attn.add_q_proj, attn.add_k_proj, attn.add_v_proj
        )
        (video, *camera_branch), text = self.attend(
            [_normalise(query, attn.norm_q), _normalise(key, attn.norm_k), value],
            [_normalise(text_query, attn.norm_added_q), _normalise(text_key, attn.norm_added_k), text_value],
            attention_mask,
            image_rotary_emb,
        )
        video = attn.to_out[0](video.flatten(2))
        if camera_branch:
            video = video + attn.to_camera_out(camera_branch[0].flatten(2))
        return video, attn.to_add_out(text.flatten(2))

    def attend(
        self, video: list[Heads], text: list[Heads], plan: AttentionPlan, rotary: Tensor
    ) -> tuple[list[Heads], Heads]:
        """From queries, keys and values to each branch's output for the video, and the text's. Heads do not mix."""
        query, key, value = video
        text_query, text_key, text_value = text

        def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
            if plan.rigs_together > 1 and plan.cameras and plan.cameras.neighbours:
                return cast(Tensor, _attend_neighbours(queries, (keys, text_key), (values, text_value), plan))
            keys = _gather(keys, text_key, plan.rigs_together)
            values = _gather(values, text_value, plan.rigs_together)
            return cast(Tensor, _attend_unpadded(queries, keys, values, text_key, plan))

        joint = attend(torch.cat([_rotate(query, rotary), text_query], 1), _rotate(key, rotary), value)
        branches = [joint[:, : query.shape[1]]]
        if (cameras := plan.cameras) is not None:
            # PRoPE, equation 6: P Attention(P^T Q, P^-1 K, P^-1 V), without RoPE.
            attended = attend(
                cameras.apply(query, cameras.query),
                cameras.apply(_pooled(key, plan), cameras.key),
                cameras.apply(_pooled(value, plan), cameras.key),
            )
            branches.append(cameras.apply(attended, cameras.output))
        return branches, joint[:, query.shape[1] :]


def _heads(tokens: Tensor, heads: int, *projections: torch.nn.Module) -> list[Heads]:
    return [projection(tokens).unflatten(2, (heads, -1)) for projection in projections]


def _normalise(features: Heads, norm: RMSNorm) -> Heads:
    return F.rms_norm(features, features.shape[-1:], norm.weight.to(features.dtype), norm.eps).to(features.dtype)


def _pooled(features: Heads, plan: AttentionPlan) -> Heads:
    """The mean of each square of tokens. They share a camera, so it may come before the camera's transform."""
    if plan.camera_pool == 1:
        return features
    images = features.reshape(-1, *plan.image, features[0, 0].numel()).permute(0, 3, 1, 2)
    means = F.avg_pool2d(images, plan.camera_pool, ceil_mode=True).permute(0, 2, 3, 1)
    return means.reshape(len(features), -1, *features.shape[2:])


def _rotate(features: Heads, rotary: Complex[Tensor, "rig video 1 pair"]) -> Heads:
    pairs = torch.view_as_complex(features.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotary).flatten(-2).to(features.dtype)


def _gather(video: Heads, conditions: Heads, together: int) -> Heads:
    """For each rig: the video tokens of its whole group, then its own condition tokens."""
    group = video.reshape(-1, 1, together * video.shape[1], *video.shape[2:]).expand(-1, together, -1, -1, -1)
    return torch.cat([group, conditions.unflatten(0, (-1, together))], dim=2).flatten(0, 1)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_neighbours(
    query: Heads, key: tuple[Heads, Heads], value: tuple[Heads, Heads], plan: AttentionPlan
) -> Heads:
    """One call for each rig, over its neighbours' video tokens and its own real condition tokens."""
    assert plan.cameras and plan.cameras.neighbours  # noqa: PT018
    outputs = []
    for rig, (near, length) in enumerate(zip(plan.cameras.neighbours, plan.condition_lengths, strict=True)):
        keys, values = (
            torch.cat([*(video[other] for other in near), text[rig, :length]]) for video, text in (key, value)
        )
        parts = [part.transpose(0, 1)[None] for part in (query[rig], keys, values)]
        outputs.append(F.scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2))
    return torch.cat(outputs)


# Else every length of text would compile anew.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_unpadded(query: Heads, key: Heads, value: Heads, conditions: Heads, plan: AttentionPlan) -> Heads:
    """One fused call for each run of rigs with equally many condition tokens, over real keys only."""
    runs = [(length, len(list(rigs))) for length, rigs in groupby(plan.condition_lengths)]
    sizes = [size for _, size in runs]
    outputs = []
    for (length, _), *parts in zip(runs, query.split(sizes), key.split(sizes), value.split(sizes), strict=True):
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        real = key.shape[1] - conditions.shape[1] + length
        outputs.append(F.scaled_dot_product_attention(queries, keys[:, :, :real], values[:, :, :real]).transpose(1, 2))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
