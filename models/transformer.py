"""The CoDrive denoiser: a backbone's modules, run over several vehicles and views (section 3.1)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self, cast

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.loaders import PeftAdapterMixin
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from diffusers.models.modeling_utils import ModelMixin
from jaxtyping import Float, Real
from torch import Tensor, nn

from codrive.models.attention import AttentionPlan, ContextCache
from codrive.models.backbones import family_name, family_named
from codrive.models.backbones.family import DenoiserInputs, TimeEmbedding, TokenGrid, Tokens, Wide
from codrive.models.cameras import Cameras, CameraTransforms, camera_transforms
from codrive.models.motion import Motion
from codrive.models.neighbours import sharing_ground
from codrive.models.reprojection import ACTOR_LAYERS, MASKS
from codrive.models.rotary import Rotary, rotary_embedding

FORMAT_VERSION = 2


def is_added(weight: str) -> bool:
    """Whether the stock model lacks this weight. Such weights start at zero, and so change nothing."""
    return ".to_camera_out." in weight or weight.startswith("reprojection_embedder.")


class CoDriveTransformer(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """Holds a backbone's modules under their stock names, plus one `to_camera_out` in each block.

    Args:
        backbone: the family's sizes. For a pretrained one, the arguments of diffusers' class.
        attention: whether vehicles attend to each other in every `global_every`-th block, in none, or in all.
        geometry: the camera branch's reference frame: one for the scene, one per vehicle, or no branch.
        translation_scale: metres per unit of translation in the camera branch.
        camera_pool: the camera branch's keys and values are means of squares of this many tokens a side.
        rope_width: whether RoPE's width index runs across the wide latent or restarts in each view.
        reach: in global blocks, attend only to vehicles that see the same ground within this many metres.
        reprojection: take the first frames, reprojected into each commanded camera, as a further condition.
        scratch_aids: the model was trained from scratch, with the family's aids for that.
        family: a name in `backbones.FAMILIES`.
        actors: the reprojection also describes the road users' boxes.
        causal: the model goes on from its own frames, one latent frame at a time.
        free_running: it was trained on its own sampler's drives, in which half of the noise stays with the street.
    """

    _supports_gradient_checkpointing = True
    _no_split_modules = ["HunyuanBlock", "WanBlock", "HunyuanVideo15TokenRefiner"]  # noqa: RUF012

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
        family: str = "hunyuan",
        actors: bool = False,
        causal: bool = False,
        free_running: bool = False,
    ) -> None:
        super().__init__()
        if format_version > FORMAT_VERSION:
            raise ValueError(f"this model has format {format_version}; this CoDrive reads up to {FORMAT_VERSION}")
        self.family = family_named(family)(backbone)
        self.has_cameras = geometry != "none"
        self.context = max(int(causal), self.family.context)  # latent frames that it was trained to take as clean
        self.reprojected_channels = self.family.channels + MASKS + (ACTOR_LAYERS if actors else 0)
        if self.has_cameras and self.family.head_width % 4:
            raise ValueError("the camera branch needs heads whose width is a multiple of 4")
        self.family.add_modules(self)
        self.gradient_checkpointing = False
        self.caption_bucket = 0  # if above 0, text in the video's attention is filled up to a multiple of this

    @classmethod
    def from_backbone(cls, stock: ModelMixin, **options: Any) -> Self:
        """Wrap a stock model. The two share its weights, and the stock model stays usable."""
        if (family := family_name(stock)) is None:
            raise ValueError(f"{type(stock).__name__} is neither HunyuanVideo-1.5's denoiser nor Wan's")
        backbone = {key: value for key, value in stock.config.items() if not key.startswith("_")}
        with torch.device("meta"):
            model: Self = cls(backbone, family=family, **options)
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
        model = cls(backbone, scratch_aids=True, **options)
        with torch.no_grad():
            model.family.initialise(model, latent_spread)
        return cast(Self, model)

    @property
    def layers(self) -> nn.ModuleList:
        """The blocks, which each family keeps under its stock name."""
        return cast(nn.ModuleList, getattr(self, self.family.blocks))

    @property
    def dtype(self) -> torch.dtype:
        """That of the matrices: diffusers keeps some of Wan's small weights in fp32."""
        return next(weight.dtype for weight in (self.layers or self).parameters() if weight.ndim == 2)

    def is_global(self, block: int) -> bool:
        every = self.config["global_every"]
        return bool(
            {"local": False, "global": True, "interleaved": block % every == every - 1}[self.config["attention"]]
        )

    def prepare_cameras(self, cameras: Cameras) -> CameraTransforms | None:
        """The camera branch's matrices, from one pose per latent frame. A sampler calls this once for all its steps."""
        if not self.has_cameras:
            return None
        transforms = camera_transforms(
            cameras.every(self.family.patch[0]),
            self.config["translation_scale"],
            self.config["geometry"] == "per_vehicle",
            self.family.head_width,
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
        hidden_states: Wide,
        timestep: Float[Tensor, " batch *time"],
        encoder_hidden_states: Float[Tensor, "batch text width"],
        encoder_attention_mask: Tensor | None = None,
        timestep_r: Tensor | None = None,
        encoder_hidden_states_2: Tensor | None = None,
        encoder_attention_mask_2: Tensor | None = None,
        image_embeds: Float[Tensor, "batch *vehicle image width"] | None = None,
        attention_kwargs: dict[str, Any] | None = None,
        return_dict: bool = True,
        *,
        encoder_hidden_states_image: Tensor | None = None,
        cameras: Cameras | CameraTransforms | None = None,
        reprojected: Wide | None = None,
        vehicles: int | None = None,
        views: int | None = None,
        frame_indices: Real[Tensor, "*batch time"] | None = None,
        context: int = 0,
        cache: ContextCache | None = None,
        on_motion: Callable[[Motion], None] | None = None,
        motion_only: bool = False,
    ) -> tuple[Tensor] | Transformer2DModelOutput:
        """The stock arguments, on the wide latent of equation 1. `Cameras` imply `vehicles` and `views`.

        Args:
            timestep: one for each sample, or one for each sample and latent frame.
            frame_indices: each latent frame's place in time, for RoPE. By default they are adjacent.
            context: the first latent frames, which like the text do not attend to the later ones. Their output is zero,
                and so is their timestep unless each frame has its own.
            cache: keeps the context's keys and values, so that later calls compute only the other frames.
            on_motion: is called with what the last block's tokens say of motion, for the training aid.
            motion_only: return that in place of the velocity.
        """
        extras = self._extras(
            timestep_r=timestep_r,
            encoder_hidden_states_2=encoder_hidden_states_2,
            encoder_attention_mask_2=encoder_attention_mask_2,
            image_embeds=image_embeds,
            encoder_hidden_states_image=encoder_hidden_states_image,
            attention_kwargs=attention_kwargs or None,
        )
        if isinstance(cameras, Cameras):
            vehicles, views = cameras.world_from_camera.shape[2:4]
            cameras = self.prepare_cameras(cameras)
        grid = self._grid(hidden_states, vehicles or 1, views or 1, cameras)
        timestep = self._timesteps(timestep, hidden_states.shape[2], context)
        if frame_indices is None:
            frame_indices = torch.arange(hidden_states.shape[2], device=hidden_states.device)
        if frame_indices.shape[-1] != hidden_states.shape[2]:
            raise ValueError(f"frame_indices must hold one number for each of {hidden_states.shape[2]} latent frames")
        places = torch.atleast_2d(frame_indices).to(hidden_states.device)
        text = encoder_hidden_states, encoder_attention_mask
        inputs = DenoiserInputs(grid, hidden_states, timestep, reprojected, *text, extras, context, places)

        video, time = self._through_blocks(inputs, cameras, cache)
        if on_motion:
            on_motion(self.family.motion(self, video))
        if motion_only:
            sample = self.family.motion(self, video)
        else:
            sample = self.family.output(self, video, time, inputs.after_context())
            sample = F.pad(sample, (0, 0, 0, 0, context, 0)) if context else sample
        return Transformer2DModelOutput(sample=sample) if return_dict else (sample,)

    def _through_blocks(
        self, inputs: DenoiserInputs, cameras: CameraTransforms | None, cache: ContextCache | None
    ) -> tuple[Tokens, TimeEmbedding]:
        """Of the frames after the context."""
        family = self.family
        grid = inputs.grid
        layout = (inputs.context, len(inputs.latents), *grid.axes.values())
        if cache is not None and (not inputs.context or cache.layout not in (None, layout)):
            raise ValueError("a cache serves calls with one context, of at least one latent frame")
        recalls = cache is not None and cache.layout is not None
        if cache is not None and recalls:
            conditions = cache.conditions
            cameras = cameras and cameras.since(inputs.context)
            inputs = inputs.after_context()
        else:
            conditions = family.embed_conditions(self, inputs)
            if cache is not None:
                cache.blocks = [{} for _ in self.layers]

        video = family.embed_video(self, inputs)
        time = family.embed_time(self, inputs)
        text = conditions.tokens
        rotary = self._rotary(inputs.places, len(inputs.latents), grid)
        for index, block in enumerate(self.layers):
            plan = AttentionPlan(
                rigs_together=grid.vehicles if self.is_global(index) else 1,
                rotary=rotary,
                image=(grid.rows, grid.columns),
                condition_lengths=conditions.lengths,
                masks_padding=self.caption_bucket > 0,
                cameras=cameras,
                camera_pool=self.config["camera_pool"],
                context=inputs.context,
                cache=None if cache is None else cache.blocks[index],
                recalls=recalls,
            )
            if self.gradient_checkpointing and torch.is_grad_enabled():
                video, text = self._gradient_checkpointing_func(block, video, text, time, plan)
            else:
                video, text = block(video, text, time, plan)

        if cache is not None:
            cache.conditions = conditions
            cache.layout = layout
        later = slice(inputs.context, None)
        return video[:, later], time[:, later]

    def _extras(self, **arguments: Any) -> dict[str, Any]:
        given = {name: value for name, value in arguments.items() if value is not None}
        if unknown := given.keys() - set(self.family.extra_arguments):
            raise ValueError(f"a {self.config['family']} model does not take {', '.join(sorted(unknown))}")
        return given

    def _grid(self, latents: Wide, vehicles: int, views: int, cameras: CameraTransforms | None) -> TokenGrid:
        batch, _, frames, height, wide = latents.shape
        patch_time, patch_height, patch_width = self.family.patch
        if wide % (vehicles * views * patch_width):
            raise ValueError(f"a latent {wide} wide does not split into {vehicles} vehicles of {views} views")
        if cameras is not None and cameras.query.shape[:3] != (batch * vehicles, frames // patch_time, views):
            raise ValueError(f"cameras must hold one pose per sample, view and latent frame ({batch} x {frames} here)")
        return TokenGrid(vehicles, views, height // patch_height, wide // (vehicles * views * patch_width))

    def _timesteps(self, timestep: Tensor, frames: int, context: int) -> Float[Tensor, " batch #time"]:
        timestep = timestep.reshape(len(timestep), -1)
        if not context:
            return timestep
        if not 0 < context < frames or self.family.patch[0] != 1:
            raise ValueError(f"a context of {context} must leave some of the {frames} latent frames, a token deep each")
        if timestep.shape[1] not in (1, frames):
            raise ValueError(f"with a context, a sample has one timestep, or one for each of {frames} latent frames")
        return F.pad(timestep.expand(-1, frames - context), (context, 0)) if timestep.shape[1] == 1 else timestep

    def _rotary(self, places: Tensor, batch: int, grid: TokenGrid) -> Rotary:
        patch_time = self.family.patch[0]
        times = places[:, ::patch_time].double() / patch_time
        rows = torch.arange(grid.rows, device=places.device)
        if self.config["rope_width"] == "wide":
            columns = torch.arange(grid.vehicles * grid.views * grid.columns, device=places.device)
            columns = columns.view(grid.vehicles, grid.views, grid.columns)
        else:
            columns = torch.arange(grid.columns, device=places.device).expand(1, grid.views, -1)
        rigs = (batch, grid.vehicles)
        return rotary_embedding(times, rows, columns, rigs, self.family.rope_axes, self.family.rope_theta)
