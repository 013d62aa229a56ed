"""The paper's block as it is written: the stock block on one wide sequence, a mask, and a second attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.embeddings import apply_rotary_emb
from einops import repeat
from torch import Tensor

from codrive.models import Cameras, CoDriveTransformer
from codrive.models.cameras import invert_rigid, rebase


@dataclass
class LiteralAttention:
    """`projection` holds equation 5's matrix for each video token, and `vehicle` whose token it is, in local blocks."""

    camera_out: torch.nn.Module | None
    projection: Tensor
    inverse: Tensor
    vehicle: Tensor | None

    def camera_branch(self, attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor | int:
        """Equation 6, and equation 23's projection."""

        def times(matrices: Tensor, features: Tensor) -> Tensor:
            groups = features.unflatten(-1, (-1, 4))
            return torch.einsum("tij,bthgj->bthgi", matrices.to(features.dtype), groups).flatten(-2)

        if not self.camera_out:
            return 0
        seen = attend(times(self.projection.mT, query), times(self.inverse, key), times(self.inverse, value))
        return torch.as_tensor(self.camera_out(times(self.projection, seen[:, : query.shape[1]]).flatten(2)))


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask).transpose(1, 2)


@dataclass
class LiteralJointAttention(LiteralAttention):
    """For HunyuanVideo-1.5."""

    padding: int | None = None  # if it is known how many last tokens are padding, they are cut off and not masked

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
        text[0] = attn.norm_added_q(text[0])
        text[1] = attn.norm_added_k(text[1])
        count = query.shape[1]
        real = F.pad(attention_mask.bool(), (count, 0), value=True)
        mask = real[:, None, None]  # over keys alone, which is cheaper than the stock model's square one
        if self.vehicle is not None:
            slots = text[0].shape[1]
            mask = mask & F.pad(self.vehicle[:, None] == self.vehicle, (0, slots, 0, slots), value=True)

        def attend(*video: Tensor) -> Tensor:
            queries, keys, values = (torch.cat(pair, dim=1) for pair in zip(video, text, strict=True))
            if self.padding:
                return _attend(queries, keys[:, : -self.padding], values[:, : -self.padding], None)
            return _attend(queries, keys, values, mask)

        turned = (apply_rotary_emb(each, image_rotary_emb, sequence_dim=1) for each in (query, key))
        main = attend(*turned, value).flatten(2)
        output = attn.to_out[0](main[:, :count]) + self.camera_branch(attend, query, key, value)
        return output, attn.to_add_out(main[:, count:])


class LiteralSelfAttention(LiteralAttention):
    """For Wan."""

    def __call__(self, attn: Any, hidden_states: Tensor, text: None, no_mask: None, rotary: Any) -> Tensor:
        query = attn.norm_q(attn.to_q(hidden_states)).unflatten(2, (attn.heads, -1))
        key = attn.norm_k(attn.to_k(hidden_states)).unflatten(2, (attn.heads, -1))
        value = attn.to_v(hidden_states).unflatten(2, (attn.heads, -1))
        mask = None if self.vehicle is None else self.vehicle[:, None] == self.vehicle

        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return _attend(queries, keys, values, mask)

        angles = [part[0, :, 0] for part in rotary]
        turned_query, turned_key = (apply_rotary_emb(each, angles, sequence_dim=1) for each in (query, key))
        main = attn.to_out[0](attend(turned_query, turned_key, value).flatten(2))
        return torch.as_tensor(main + self.camera_branch(attend, query, key, value))


def make_literal(stock: Any, ours: CoDriveTransformer, cameras: Cameras, image: tuple[int, int], branch: bool) -> None:
    """Give the stock model, whose weights `ours` shares, our pattern of attention for views of `image` tokens."""
    poses = rebase(cameras.world_from_camera)[0].to(ours.device)
    poses[..., :3, 3] /= ours.config["translation_scale"]
    frames, vehicles, views = poses.shape[:3]
    grid = {"h": image[0], "w": image[1]}
    projection = repeat(invert_rigid(poses), "t n m i j -> (t h n m w) i j", **grid).float()
    inverse = repeat(poses, "t n m i j -> (t h n m w) i j", **grid).float()
    vehicle = repeat(torch.arange(vehicles, device=ours.device), "n -> (t h n m w)", t=frames, m=views, **grid)
    joint = ours.family.text_path == "joint"
    name, literal = ("attn", LiteralJointAttention) if joint else ("attn1", LiteralSelfAttention)
    for index, (theirs, own) in enumerate(zip(getattr(stock, ours.family.blocks), ours.layers, strict=True)):
        local = vehicles > 1 and not ours.is_global(index)
        camera_out = getattr(own, name).to_camera_out if branch else None
        getattr(theirs, name).set_processor(literal(camera_out, projection, inverse, vehicle if local else None))
