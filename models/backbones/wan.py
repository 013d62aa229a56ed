"""Wan2.2-TI2V-5B: self-attention over the video, then cross-attention to the text. Known frames enter clean."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan, WanImageToVideoPipeline, WanPipeline, WanTransformer3DModel
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from einops import rearrange
from torch import Tensor, nn

from codrive.models.attention import AttentionPlan, Projections, attention
from codrive.models.backbones.family import ConditionTokens, DenoiserInputs, Family, TimeEmbedding, Tokens, View, Wide
from codrive.models.backbones.layers import adopt, gated, layer_normalised, modulated, rms_normalised, with_defaults
from codrive.models.catalogue import WAN
from codrive.models.scratch import zeroed

TEXT_TOKENS = WAN.condition_tokens  # Wan's prompts are filled up with zeros to this length, and it attends to those too
GUIDANCE = 5.0  # the default of diffusers' call


class WanBlock(nn.Module):
    """The stock block's weights, modulated once for each frame instead of each token, with the camera branch."""

    attn1: Any
    attn2: Any
    norm1: Any
    norm2: nn.Module
    ffn: nn.Module
    scale_shift_table: Tensor

    def __init__(self, stock: nn.Module, cameras: bool) -> None:
        super().__init__()
        adopt(self, stock)
        if cameras:
            self.attn1.to_camera_out = zeroed(nn.Linear(self.attn1.inner_dim, self.attn1.inner_dim))

    def forward(self, video: Tokens, text: Tensor, time: TimeEmbedding, plan: AttentionPlan) -> tuple[Tokens, Tensor]:
        modulation = time.unflatten(-1, (7, -1))[..., 1:, :].float() + self.scale_shift_table
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation.unbind(-2)
        eps = self.norm1.eps

        normalised = modulated(video, shift, scale, eps)
        attended = plan.attend(_project(self.attn1, normalised, normalised))
        update = self.attn1.to_out[0](attended.video)
        if attended.camera is not None:
            update = update + self.attn1.to_camera_out(attended.camera)  # equation 23
        video = gated(video, update, gate)

        normalised = video if isinstance(self.norm2, nn.Identity) else layer_normalised(video, self.norm2)
        # A sample's rigs share its text, whose keys and values are therefore computed once.
        of_samples = normalised.reshape(len(text), -1, video.shape[-1])
        video = video + self.attn2.to_out[0](attention(*_project(self.attn2, of_samples, text)).reshape(video.shape))

        return gated(video, self.ffn(modulated(video, mlp_shift, mlp_scale, eps)), mlp_gate), text


def _project(attn: Any, tokens: Tensor, attended: Tensor) -> Projections:
    """Wan normalises queries and keys across all heads."""
    query = rms_normalised(attn.to_q(tokens), attn.norm_q)
    key = rms_normalised(attn.to_k(attended), attn.norm_k)
    return Projections(*(part.unflatten(-1, (attn.heads, -1)) for part in (query, key, attn.to_v(attended))))


class Wan(Family):
    adapted = r"blocks\.\d+\.(attn[12]\.(to_[qkv]|to_out\.0)|ffn\.net\.(0\.proj|2))"
    replaces_known = True
    text_path = "cross"
    stock_classes = (WanTransformer3DModel, AutoencoderKLWan, WanImageToVideoPipeline, WanPipeline)
    rope_theta = 10000.0

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config := with_defaults(WanTransformer3DModel, config))
        if config["image_dim"] is not None:
            raise ValueError("this Wan model has an image encoder; CoDrive takes the layout of Wan2.2-TI2V-5B")
        self.heads = config["num_attention_heads"]
        self.head_width = config["attention_head_dim"]
        self.mlp_ratio = config["ffn_dim"] / self.width
        self.channels = config["out_channels"]
        self.patch = tuple(config["patch_size"])
        in_space = 2 * (self.head_width // 6)
        self.rope_axes = (self.head_width - 2 * in_space, in_space, in_space)

    def add_modules(self, model: Any) -> None:
        stock = WanTransformer3DModel(**self.config)
        adopt(model, stock, leaving=["rope"])
        model.blocks = nn.ModuleList(WanBlock(block, model.has_cameras) for block in stock.blocks)
        if model.config["reprojection"]:
            embedder = nn.Conv3d(model.reprojected_channels, self.width, self.patch, self.patch)
            model.reprojection_embedder = zeroed(embedder)

    def embed_video(self, model: Any, inputs: DenoiserInputs) -> Tokens:
        features = model.patch_embedding(inputs.latents)
        if inputs.reprojected is not None:
            features = features + model.reprojection_embedder(inputs.reprojected)
        return inputs.grid.tokens(features)

    def embed_time(self, model: Any, inputs: DenoiserInputs) -> TimeEmbedding:
        """The embedding, which modulates the output, and then the six projections that modulate a block."""
        embedder = model.condition_embedder
        timestep = inputs.timestep
        frames = inputs.latents.shape[2]
        waves = embedder.timesteps_proj(timestep.flatten()).to(embedder.time_embedder.linear_1.weight.dtype)
        embedded = embedder.time_embedder(waves).to(embedder.time_proj.weight.dtype)
        both = torch.cat([embedded, embedder.time_proj(F.silu(embedded))], dim=-1).unflatten(0, timestep.shape)
        if timestep.shape[1] <= frames:
            return inputs.grid.for_rigs(both[:, :: self.patch[0]])
        # diffusers' pipeline gives every token a timestep.
        by_place = rearrange(both, "b (t h wide) c -> b c t h wide", t=frames // self.patch[0], h=inputs.grid.rows)
        return inputs.grid.tokens(by_place)

    def embed_conditions(self, model: Any, inputs: DenoiserInputs) -> ConditionTokens:
        """Text with a mask is filled up as Wan expects. Without one it is taken as it is, as in the stock model."""
        text = inputs.text
        if inputs.text_mask is not None:
            real = inputs.text_mask.to(text, non_blocking=True)[..., None]
            text = F.pad(text * real, (0, 0, 0, TEXT_TOKENS - text.shape[1]))
        return ConditionTokens(model.condition_embedder.text_embedder(text))

    def output(self, model: Any, video: Tokens, time: TimeEmbedding, inputs: DenoiserInputs) -> Wide:
        shift, scale = (time[..., None, : self.width] + model.scale_shift_table).unbind(-2)
        sample = rearrange(
            model.proj_out(modulated(video, shift, scale, self.config["eps"])),
            "(b n) t (m h w) (pt ph pw c) -> b c (t pt) (h ph) (n m w pw)",
            **inputs.grid.axes,
            **dict(zip(("pt", "ph", "pw"), self.patch, strict=True)),
        )
        return cast(Tensor, sample)

    @staticmethod
    def latent_side(vae: Any) -> int:
        return int(vae.config.scale_factor_spatial)

    @staticmethod
    def encode_view(vae: Any, view: View) -> View:
        """diffusers runs this VAE one latent frame at a time, which bounds its memory."""
        latents: Tensor = vae.encode(view.to(vae.device, vae.dtype)).latent_dist.mode().float()
        mean, spread = _statistics(vae, latents)
        return (latents - mean) / spread

    @staticmethod
    def decode_view(vae: Any, latents: View) -> Iterable[View]:
        mean, spread = _statistics(vae, latents)
        return [vae.decode((latents * spread + mean).to(vae.device, vae.dtype)).sample]

    @staticmethod
    def encode_text(pipeline: Any, prompt: str) -> tuple[Tensor, Tensor | None]:
        tokens = pipeline.tokenizer(prompt_clean(prompt), max_length=TEXT_TOKENS, truncation=True, return_tensors="pt")
        return pipeline.text_encoder(tokens.input_ids.to(pipeline.text_encoder.device)).last_hidden_state[0], None

    @staticmethod
    def set_timesteps(scheduler: Any, steps: int, device: torch.device) -> None:
        scheduler.set_timesteps(steps, device=device)

    @staticmethod
    def stock_guidance(stock: Any) -> float:
        if not stock.config.get("expand_timesteps") or stock.transformer_2 is not None:
            raise ValueError(
                "this Wan pipeline is not laid out like Wan2.2-TI2V-5B: one denoiser, and expand_timesteps"
            )
        return GUIDANCE


def _statistics(vae: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    mean = like.new_tensor(vae.config.latents_mean).view(-1, 1, 1, 1)
    spread = like.new_tensor(vae.config.latents_std).view(-1, 1, 1, 1)
    return mean, spread
