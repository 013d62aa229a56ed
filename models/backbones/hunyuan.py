"""HunyuanVideo-1.5, the paper's backbone (section 3.1): dual-stream blocks, in which text and video attend jointly."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import torch
import torch.nn.functional as F
from diffusers import (
    AutoencoderKLHunyuanVideo15,
    HunyuanVideo15ImageToVideoPipeline,
    HunyuanVideo15Transformer3DModel,
)
from diffusers.models.transformers.transformer_hunyuan_video15 import HunyuanVideo15PatchEmbed
from einops import rearrange
from torch import Tensor, nn

from codrive.models.attention import AttentionPlan, Projections
from codrive.models.backbones.family import ConditionTokens, DenoiserInputs, Family, TimeEmbedding, Tokens, View, Wide
from codrive.models.backbones.hunyuan_conditions import embed_conditions
from codrive.models.backbones.layers import adopt, gated, modulated, rms_normalised, with_defaults
from codrive.models.scratch import ScratchAids, zeroed
from codrive.models.sizes import TIME_STRIDE
from codrive.models.streaming import in_chunks

CHUNK = 24 * 40  # latents that the VAE works on at once: one latent frame at the paper's size, more of a smaller one
# A model whose config gives None for one of these widths has no such projection.
OPTIONAL = {"text_embed_2_dim": "context_embedder_2", "image_embed_dim": "image_embedder"}


class HunyuanBlock(nn.Module):
    """The stock block's weights, with a timestep for each frame and the camera branch."""

    attn: Any
    norm1: Any
    norm1_context: Any
    ff: nn.Module
    ff_context: nn.Module

    def __init__(self, stock: nn.Module, cameras: bool) -> None:
        super().__init__()
        adopt(self, stock)
        if cameras:
            self.attn.to_camera_out = zeroed(nn.Linear(self.attn.inner_dim, self.attn.inner_dim))

    def forward(self, video: Tokens, text: Tensor, time: TimeEmbedding, plan: AttentionPlan) -> tuple[Tokens, Tensor]:
        attn = self.attn
        shift, scale, gate, *for_mlp = self.norm1.linear(F.silu(time)).chunk(6, dim=-1)
        of_video = self._project(
            modulated(video, shift, scale), attn.to_q, attn.to_k, attn.to_v, attn.norm_q, attn.norm_k
        )
        if plan.recalls:
            attended = plan.attend(of_video)
        else:
            text_time = time[:, 0 if plan.context else -1]
            shift, scale, text_gate, *for_text_mlp = self.norm1_context.linear(F.silu(text_time)).chunk(6, dim=-1)
            linears = attn.add_q_proj, attn.add_k_proj, attn.add_v_proj
            of_text = self._project(modulated(text, shift, scale), *linears, attn.norm_added_q, attn.norm_added_k)
            attended = plan.attend(of_video, of_text)
            text = gated(text, attn.to_add_out(attended.text), text_gate)
            text = _through_mlp(text, self.ff_context, *for_text_mlp)

        update = attn.to_out[0](attended.video)
        if attended.camera is not None:
            update = update + attn.to_camera_out(attended.camera)  # equation 23
        return _through_mlp(gated(video, update, gate), self.ff, *for_mlp), text

    def _project(self, tokens: Tensor, to_q: Any, to_k: Any, to_v: Any, norm_q: Any, norm_k: Any) -> Projections:
        query, key, value = (linear(tokens).unflatten(-1, (self.attn.heads, -1)) for linear in (to_q, to_k, to_v))
        return Projections(rms_normalised(query, norm_q), rms_normalised(key, norm_k), value)


def _through_mlp(tokens: Tensor, mlp: nn.Module, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
    return gated(tokens, mlp(modulated(tokens, shift, scale)), gate)


class Hunyuan(Family):
    blocks = "transformer_blocks"
    adapted = r"transformer_blocks\.\d+\.(attn\.(to_[qkv]|to_out\.0|add_[qkv]_proj|to_add_out)|ff\w*\.net\.(0\.proj|2))"
    seldom_used = ("context_embedder_2",)  # only prompts with quotes reach it
    extra_arguments = ("timestep_r", "encoder_hidden_states_2", "encoder_attention_mask_2", "image_embeds")
    text_path = "joint"
    stock_classes = (HunyuanVideo15Transformer3DModel, AutoencoderKLHunyuanVideo15, HunyuanVideo15ImageToVideoPipeline)

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config := with_defaults(HunyuanVideo15Transformer3DModel, config))
        self.heads = config["num_attention_heads"]
        self.head_width = config["attention_head_dim"]
        self.mlp_ratio = config["mlp_ratio"]
        self.channels = config["out_channels"]
        self.patch = (config["patch_size_t"], config["patch_size"], config["patch_size"])
        self.rope_axes = config["rope_axes_dim"]
        self.rope_theta = config["rope_theta"]

    def add_modules(self, model: Any) -> None:
        absent = [size for size in OPTIONAL if self.config[size] is None]
        stock = HunyuanVideo15Transformer3DModel(**{**self.config, **dict.fromkeys(absent, 1)})
        adopt(model, stock, leaving=["rope", *(OPTIONAL[size] for size in absent)])
        model.transformer_blocks = nn.ModuleList(
            HunyuanBlock(block, model.has_cameras) for block in stock.transformer_blocks
        )
        if model.config["reprojection"]:
            embedder = HunyuanVideo15PatchEmbed(self.patch, model.reprojected_channels, self.width)
            model.reprojection_embedder = zeroed(embedder)
        model.aids = ScratchAids(self.width, self.channels) if model.config["scratch_aids"] else None

    def initialise(self, model: Any, latent_spread: float) -> None:
        """Every block starts as the identity."""
        for block in model.transformer_blocks:
            for module in (block.attn.to_out, block.attn.to_add_out, block.ff.net[-1], block.ff_context.net[-1]):
                zeroed(module)
            # Gates start open: behind a closed one, a projection that is zero would get no gradient.
            for norm in (block.norm1, block.norm1_context):
                zeroed(norm).linear.bias.view(6, -1)[[2, 5]] = 1
        zeroed(model.norm_out)
        zeroed(model.proj_out)
        model.cond_type_embed.weight.mul_(0.1)
        model.aids.scale.fill_(latent_spread)

    def suits_muon(self, model: Any, matrix: str) -> bool:
        # A small model's text stream and modulation see few tokens: orthogonalising them costs more than it gives.
        in_video_stream = (".attn.to_" in matrix or ".ff." in matrix) and "add" not in matrix
        return super().suits_muon(model, matrix) and (in_video_stream or not model.config["scratch_aids"])

    def embed_video(self, model: Any, inputs: DenoiserInputs) -> Tokens:
        grid = inputs.grid
        layers = [inputs.latents] if inputs.reprojected is None else [inputs.latents, inputs.reprojected]
        if model.aids is not None:
            layers = model.aids.normalised(layers, inputs.timestep)
        features = model.x_embedder.proj(layers[0])
        if inputs.reprojected is not None:
            features = features + model.reprojection_embedder.proj(layers[1])
        video = grid.tokens(features)
        if model.aids is not None:
            video = model.aids.add_positions(video.flatten(1, 2), grid.rows, grid.columns).view_as(video)
        return video

    def embed_time(self, model: Any, inputs: DenoiserInputs) -> TimeEmbedding:
        timestep = inputs.timestep[:, :: self.patch[0]]
        if (reference := inputs.extras.get("timestep_r")) is not None:
            reference = reference.repeat_interleave(timestep.shape[1])
        embedded = model.time_embed(timestep.flatten(), timestep_r=reference)
        return inputs.grid.for_rigs(embedded.unflatten(0, timestep.shape))

    def embed_conditions(self, model: Any, inputs: DenoiserInputs) -> ConditionTokens:
        return embed_conditions(model, inputs)

    def output(self, model: Any, video: Tokens, time: TimeEmbedding, inputs: DenoiserInputs) -> Wide:
        scale, shift = model.norm_out.linear(F.silu(time).to(video.dtype)).chunk(2, dim=-1)
        sample = rearrange(
            model.proj_out(modulated(video, shift, scale)),
            "(b n) t (m h w) (c pt ph pw) -> b c (t pt) (h ph) (n m w pw)",
            **inputs.grid.axes,
            **dict(zip(("pt", "ph", "pw"), self.patch, strict=True)),
        )
        if model.aids is not None:
            sample = model.aids.velocity(sample, inputs.latents, inputs.reprojected, inputs.timestep)
        return cast(Tensor, sample)

    @staticmethod
    def encode_view(vae: Any, view: View) -> View:
        frames = TIME_STRIDE * _latent_frames_at_once(view, vae.config.spatial_compression_ratio)
        means, _ = torch.cat(list(in_chunks(vae.encoder, view, frames)), dim=2).chunk(2, dim=1)
        return means.float() * float(vae.config.scaling_factor)

    @staticmethod
    def decode_view(vae: Any, latents: View) -> Iterable[View]:
        return in_chunks(vae.decoder, latents / vae.config.scaling_factor, _latent_frames_at_once(latents, 1))

    @staticmethod
    def encode_text(pipeline: Any, prompt: str) -> tuple[Tensor, Tensor | None]:
        if pipeline.text_encoder_2 is None:
            return Family.encode_text(pipeline, prompt)
        stock = HunyuanVideo15ImageToVideoPipeline
        device = pipeline.text_encoder.device
        text, real = stock._get_mllm_prompt_embeds(pipeline.text_encoder, pipeline.tokenizer, prompt, device)
        glyphs, quoted = stock._get_byt5_prompt_embeds(pipeline.tokenizer_2, pipeline.text_encoder_2, prompt, device)
        return text[real.bool()], glyphs[quoted.bool()] if quoted.any() else None

    @staticmethod
    def stock_guidance(stock: Any) -> float:
        return float(stock.guider.guidance_scale)


def _latent_frames_at_once(video: Tensor, latent_side: int) -> int:
    return max(CHUNK * latent_side**2 // (video.shape[-2] * video.shape[-1]), 1)
