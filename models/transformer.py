"""The CoDrive denoiser: HunyuanVideo-1.5's modules, run over several vehicles and views (section 3.1)."""

from dataclasses import replace
from typing import Any, Literal, Self, cast

import torch
from diffusers import HunyuanVideo15Transformer3DModel
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.loaders import PeftAdapterMixin
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from diffusers.models.modeling_utils import ModelMixin
from diffusers.models.transformers.transformer_hunyuan_video15 import HunyuanVideo15PatchEmbed
from einops import rearrange, repeat
from jaxtyping import Complex, Float
from torch import Tensor, nn

from codrive.models.attention import AttentionPlan, CoDriveAttention
from codrive.models.cameras import Cameras, CameraTransforms, camera_transforms
from codrive.models.conditions import embed_conditions
from codrive.models.neighbours import sharing_ground
from codrive.models.reprojection import MASKS
from codrive.models.scratch import ScratchAids, zeroed

FORMAT_VERSION = 1


def is_added(weight: str) -> bool:
    """Whether the stock model lacks this weight. Such weights start at zero, and so change nothing."""
    return ".to_camera_out." in weight or weight.startswith("reprojection_embedder.")


class CoDriveTransformer(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """Holds the stock model's modules under their stock names, plus one `to_camera_out` in each block.

    Args:
        backbone: the arguments of `HunyuanVideo15Transformer3DModel`.
        attention: whether vehicles attend to each other in every `global_every`-th block, in none, or in all.
        geometry: the camera branch's reference frame: one for the scene, one per vehicle, or no branch.
        translation_scale: metres per unit of translation in the camera branch.
        camera_pool: the camera branch's keys and values are means of squares of this many tokens a side.
        rope_width: whether RoPE's width index runs across the wide latent or restarts in each view.
        reach: in global blocks, attend only to vehicles that see the same ground within this many metres.
        reprojection: take the first frames, reprojected into each commanded camera, as a further condition.
        scratch_aids: add the two small modules that speed up training from scratch.
    """

    _supports_gradient_checkpointing = True
    _no_split_modules = HunyuanVideo15Transformer3DModel._no_split_modules

    @register_to_config
    def __init__(
        self,
        backbone: dict[str, Any],
        attention: Literal["interleaved", "local", "global"] = "interleaved",
        global_every: int = 2,
        geometry: Literal["shared", "per_vehicle", "none"] = "shared",
        translation_scale: float = 40.0,
        camera_pool: int = 1,
        rope_width: Literal["wide", "per_view"] = "wide",
        reach: float | None = None,
        reprojection: bool = False,
        scratch_aids: bool = False,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        super().__init__()
        if format_version > FORMAT_VERSION:
            raise ValueError(f"this model has format {format_version}; this CoDrive reads up to {FORMAT_VERSION}")
        stock = HunyuanVideo15Transformer3DModel(**backbone)
        self.backbone_config = stock.config
        for name, module in stock.named_children():
            self.add_module(name, module)
        width = stock.proj_out.in_features
        if geometry != "none" and stock.config.attention_head_dim % 4:
            raise ValueError("the camera branch needs heads whose width is a multiple of 4")
        for block in self.transformer_blocks:
            block.attn.set_processor(CoDriveAttention())
            if geometry != "none":
                block.attn.to_camera_out = zeroed(nn.Linear(width, width))
        if reprojection:
            patch = stock.x_embedder.proj.kernel_size
            self.reprojection_embedder = zeroed(
                HunyuanVideo15PatchEmbed(patch, stock.config.out_channels + MASKS, width)
            )
        self.aids = ScratchAids(width, stock.config.out_channels) if scratch_aids else None
        self.gradient_checkpointing = False

    @classmethod
    def from_backbone(cls, stock: HunyuanVideo15Transformer3DModel, **options: Any) -> Self:
        """Wrap a stock model. The two share its weights, and the stock model stays usable."""
        backbone = {key: value for key, value in stock.config.items() if not key.startswith("_")}
        with torch.device("meta"):
            model: Self = cls(backbone, **options)
        added = {
            name: torch.zeros(weight.shape, dtype=stock.dtype, device=stock.device)
            for name, weight in model.state_dict().items()
            if is_added(name)
        }
        model.load_state_dict(added | stock.state_dict(), assign=True)
        model.train(stock.training)
        return model

    @classmethod
    def from_scratch(cls, backbone: dict[str, Any], latent_spread: float, **options: Any) -> Self:
        """A new model in which every block starts as the identity."""
        model = cls(backbone, scratch_aids=True, **options)
        with torch.no_grad():
            for block in model.transformer_blocks:
                for module in (block.attn.to_out, block.attn.to_add_out, block.ff.net[-1], block.ff_context.net[-1]):
                    zeroed(module)
                # Gates start open: behind a closed one, a projection that is zero would get no gradient.
                for norm in (block.norm1, block.norm1_context):
                    zeroed(norm).linear.bias.view(6, -1)[[2, 5]] = 1
            zeroed(model.norm_out)
            zeroed(model.proj_out)
            model.cond_type_embed.weight.mul_(0.1)
            assert model.aids is not None
            model.aids.scale.fill_(latent_spread)
        return cast(Self, model)

    def is_global(self, block: int) -> bool:
        every = self.config["global_every"]
        return bool(
            {"local": False, "global": True, "interleaved": block % every == every - 1}[self.config["attention"]]
        )

    def prepare_cameras(self, cameras: Cameras) -> CameraTransforms | None:
        """The camera branch's matrices, from one pose per latent frame. A sampler calls this once for all its steps."""
        if self.config["geometry"] == "none":
            return None
        transforms = camera_transforms(
            cameras.every(self.backbone_config.patch_size_t),
            self.config["translation_scale"],
            self.config["geometry"] == "per_vehicle",
            self.backbone_config.attention_head_dim,
            self.device,
        )
        vehicles = cameras.intrinsics.shape[1]
        reach = self.config["reach"]
        if reach is None or vehicles == 1:
            return transforms
        scenes = zip(cameras.world_from_camera.double(), cameras.intrinsics.double(), strict=True)
        near = torch.block_diag(*(sharing_ground(poses, lenses, reach) for poses, lenses in scenes))
        if near.sum() == len(near) * vehicles:
            return transforms
        return replace(transforms, neighbours=tuple(tuple(row.nonzero()[:, 0].tolist()) for row in near))

    def forward(
        self,
        hidden_states: Float[Tensor, "batch channel time height wide"],
        timestep: Float[Tensor, " batch"],
        encoder_hidden_states: Float[Tensor, "batch text width"],
        encoder_attention_mask: Tensor,
        timestep_r: Tensor | None = None,
        encoder_hidden_states_2: Tensor | None = None,
        encoder_attention_mask_2: Tensor | None = None,
        image_embeds: Float[Tensor, "batch *vehicle image width"] | None = None,
        attention_kwargs: dict[str, Any] | None = None,
        return_dict: bool = True,
        *,
        cameras: Cameras | CameraTransforms | None = None,
        reprojected: Float[Tensor, "batch channel_and_masks time height wide"] | None = None,
        vehicles: int | None = None,
        views: int | None = None,
    ) -> tuple[Tensor] | Transformer2DModelOutput:
        """The stock arguments, on the wide latent of equation 1. `Cameras` imply `vehicles` and `views`."""
        if attention_kwargs:
            raise ValueError("attention_kwargs are not supported")
        if isinstance(cameras, Cameras):
            vehicles, views = cameras.world_from_camera.shape[2:4]
            cameras = self.prepare_cameras(cameras)
        patch = self.backbone_config.patch_size
        patch_time = self.backbone_config.patch_size_t
        batch, _, frames, height, wide = hidden_states.shape
        grid = {"t": frames // patch_time, "h": height // patch, "n": vehicles or 1, "m": views or 1}
        if wide % (grid["n"] * grid["m"] * patch):
            raise ValueError(f"a latent {wide} wide does not split into {grid['n']} vehicles of {grid['m']} views")
        if cameras is not None and len(cameras.query) != batch * grid["t"] * grid["n"] * grid["m"]:
            raise ValueError(f"cameras must hold one pose per sample, view and latent frame ({batch} x {frames} here)")

        inputs = [hidden_states] if reprojected is None else [hidden_states, reprojected]
        if self.aids is not None:
            inputs = self.aids.normalised(inputs, timestep)
        video = self.x_embedder(inputs[0])
        if reprojected is not None:
            video = video + self.reprojection_embedder(inputs[1])
        # Tokens are ordered by image, not as in equation 16: attention ignores the order, and images stay contiguous.
        video = rearrange(video, "b (t h n m w) c -> (b n) (t m h w) c", **grid)
        image = grid["h"], wide // (grid["n"] * grid["m"] * patch)
        if self.aids is not None:
            video = self.aids.add_positions(video, *image)
        conditions, lengths = embed_conditions(
            self,
            timestep,
            grid["n"],
            (encoder_hidden_states, encoder_attention_mask),
            (encoder_hidden_states_2, encoder_attention_mask_2),
            image_embeds,
        )
        time = self.time_embed(timestep, timestep_r=timestep_r).repeat_interleave(grid["n"], dim=0)
        rotary = self._rotary_embedding(hidden_states, grid)
        for index, block in enumerate(self.transformer_blocks):
            plan = AttentionPlan(
                grid["n"] if self.is_global(index) else 1, lengths, cameras, image, self.config["camera_pool"]
            )
            if self.gradient_checkpointing and torch.is_grad_enabled():
                video, conditions = self._gradient_checkpointing_func(block, video, conditions, time, plan, rotary)
            else:
                video, conditions = block(video, conditions, time, plan, rotary)

        sample = rearrange(
            self.proj_out(self.norm_out(video, time)),
            "(b n) (t m h w) (c pt ph pw) -> b c (t pt) (h ph) (n m w pw)",
            **grid,
            pt=patch_time,
            ph=patch,
            pw=patch,
        )
        if self.aids is not None:
            sample = self.aids.velocity(sample, hidden_states, reprojected, timestep)
        return Transformer2DModelOutput(sample=sample) if return_dict else (sample,)

    def _rotary_embedding(self, latents: Tensor, grid: dict[str, int]) -> Complex[Tensor, "rig video 1 pair"]:
        """The stock rotary embedding as complex numbers, in the order of the tokens."""
        if self.config["rope_width"] == "wide":
            cos, sin = self.rope(latents)
            source = "(t h n m w) c"
        else:
            cos, sin = self.rope(latents[..., : latents.shape[-1] // (grid["n"] * grid["m"])])
            source = "(t h w) c"
        rotary = torch.complex(cos[:, ::2], sin[:, ::2])
        return repeat(rotary, f"{source} -> (b n) (t m h w) 1 c", b=len(latents), **grid)
