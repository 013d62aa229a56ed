"""The small generator: a transformer over patches of pixels, and a convolutional head. It is trained from scratch.

It predicts the clean frames, starting from the reprojection if it has one, and otherwise from the first frame, which
its tokens move.
"""

from collections.abc import Mapping
from typing import Any, cast

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from codrive.models.attention import AttentionPlan, Projections
from codrive.models.backbones.family import DenoiserInputs, Family, TimeEmbedding, TokenGrid, Tokens, Wide
from codrive.models.backbones.layers import gated, modulated, rms_normalised
from codrive.models.critic import Critic
from codrive.models.head import LAYERS, PATCH, NoisyImages, PixelHead, Sketch
from codrive.models.motion import FRAME_CHANNELS, MOTION_CHANNELS, Images, Motion
from codrive.models.scratch import WAVES, position_waves, zeroed
from codrive.models.sizes import TIME_STRIDE

POOL = 2  # the tokens see means of this many pixels a side
TIME_WAVES = 8
DRAWN_AT_ONCE = 12 * 48 * 80  # pixels; more would leave the processor's cache
SEEN = [0, 1, 2, 3, 4, 11, 12, 13]  # the reprojection's layers that tokens see: colours, masks and paint


class PixelBlock(nn.Module):
    def __init__(self, width: int, heads: int, mlp_ratio: float, cameras: bool) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = zeroed(nn.Linear(width, 6 * width))
        self.to_qkv = nn.Linear(width, 3 * width)
        self.norm_q = nn.RMSNorm(width // heads, eps=1e-6)
        self.norm_k = nn.RMSNorm(width // heads, eps=1e-6)
        self.to_out = zeroed(nn.Linear(width, width))
        self.to_camera_out = zeroed(nn.Linear(width, width)) if cameras else None
        hidden = int(mlp_ratio * width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), zeroed(nn.Linear(hidden, width)))

    def forward(self, video: Tokens, text: None, time: TimeEmbedding, plan: AttentionPlan) -> tuple[Tokens, None]:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(time).chunk(6, dim=-1)
        query, key, value = self.to_qkv(modulated(video, shift, scale)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        attended = plan.attend(Projections(rms_normalised(query, self.norm_q), rms_normalised(key, self.norm_k), value))
        update = self.to_out(attended.video)
        if self.to_camera_out and attended.camera is not None:
            update = update + self.to_camera_out(attended.camera)  # equation 23
        # Gates start open: behind a closed one, a projection that is zero would get no gradient.
        video = gated(video, update, 1 + gate)
        return gated(video, self.mlp(modulated(video, mlp_shift, mlp_scale)), 1 + mlp_gate), text


class Pixel(Family):
    replaces_known = True
    context = 1
    channels = 3 * TIME_STRIDE
    patch = (1, PATCH, PATCH)
    rope_theta = 256.0

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.heads = config["heads"]
        self.head_width = config["head_width"]
        self.mlp_ratio = config["mlp_ratio"]
        self.rope_axes = (self.head_width // 4, 3 * self.head_width // 8, 3 * self.head_width // 8)

    def add_modules(self, model: Any) -> None:
        width = self.width
        head_channels = self.config["head_channels"]
        model.patch_embedding = nn.Linear(11 * TIME_STRIDE * (PATCH // POOL) ** 2, width)
        model.position_embedding = nn.Linear(4 * WAVES, width, bias=False)
        model.time_embedding = nn.Linear(2 * TIME_WAVES, width)
        model.place_embedding = nn.Linear(2 * TIME_WAVES, width, bias=False)
        model.text_embedding = nn.Linear(self.config["text_width"], width)
        model.blocks = nn.ModuleList(
            PixelBlock(width, self.heads, self.mlp_ratio, model.has_cameras) for _ in range(self.config["blocks"])
        )
        model.to_head = nn.Linear(width, TIME_STRIDE * 2 * head_channels)
        model.to_motion = zeroed(nn.Linear(width, MOTION_CHANNELS))
        model.head = PixelHead(head_channels)
        model.critic = Critic()

    def suits_muon(self, model: Any, name: str) -> bool:
        in_block = name.startswith("blocks.") and ".modulation." not in name
        in_head = name.startswith("head.") and not name.startswith(("head.out.", "head.boxes.out."))
        return in_block or in_head

    def model_input(self, noisy: Wide, known: Wide, timestep: Tensor) -> tuple[Wide, Tensor]:
        """The last known frame is added to every latent frame, so that a cached context need not be read."""
        latents, timestep = super().model_input(noisy, known, timestep)
        last_known = known[:, -3:, -1:].to(noisy).expand(-1, -1, noisy.shape[2], -1, -1)
        return torch.cat([latents, last_known], dim=1), timestep

    def embed_video(self, model: Any, inputs: DenoiserInputs) -> Tokens:
        grid = inputs.grid
        noisy, last_known = self._images(inputs, _pooled(inputs.latents))
        if inputs.reprojected is None:
            layers = F.pad(last_known, (0, 0, 0, 0, 0, len(SEEN) - 3))
        else:
            chosen = inputs.reprojected.unflatten(1, (TIME_STRIDE, sum(LAYERS)))[:, :, SEEN].flatten(1, 2)
            layers = _unfolded(_pooled(chosen), grid)
        colours, visibility, on_box, paint = layers.split([3, 1, 1, 3], dim=1)
        patches = rearrange(
            torch.cat([POOL * noisy.surprise(colours), 2 * colours, visibility, 2 * on_box, 2 * paint], dim=1),
            "(rig t m f) c (h ph) (w pw) -> rig t m (h w) (f c ph pw)",
            t=inputs.latents.shape[2],
            m=grid.views,
            f=TIME_STRIDE,
            h=grid.rows,
            w=grid.columns,
        )
        positions = model.position_embedding(position_waves(grid.rows, grid.columns, patches))
        tokens = (model.patch_embedding(patches) + positions).flatten(2, 3)
        # The camera branch has no RoPE, and finds the other vehicles' tokens of the same time only by this.
        angles = inputs.places[..., None] * 2 * 0.6 ** torch.arange(TIME_WAVES, device=tokens.device)
        places = model.place_embedding(2 * _waves(angles)).expand(len(inputs.latents), -1, -1)
        return cast(Tensor, tokens + grid.for_rigs(places))

    def embed_time(self, model: Any, inputs: DenoiserInputs) -> TimeEmbedding:
        """The noise level, and the prompt as the mean of its tokens."""
        frequencies = torch.arange(1, TIME_WAVES + 1, device=inputs.timestep.device)
        angles = torch.pi * inputs.timestep[..., None].float() / 1000 * frequencies
        time = model.time_embedding(_waves(angles))
        real = torch.ones_like(inputs.text[..., 0]) if inputs.text_mask is None else inputs.text_mask.to(inputs.text)
        prompt = (real[:, None] @ inputs.text) / real.sum(dim=1)[:, None, None]
        return inputs.grid.for_rigs(F.silu(time + model.text_embedding(F.layer_norm(prompt, prompt.shape[-1:]))))

    def motion(self, model: Any, video: Tokens) -> Motion:
        with torch.autocast(video.device.type, enabled=False):  # in bf16 the picture would tremble
            normalised = F.layer_norm(video.float(), video.shape[-1:])
            return F.linear(normalised, model.to_motion.weight.float(), model.to_motion.bias.float())

    def output(self, model: Any, video: Tokens, time: TimeEmbedding, inputs: DenoiserInputs) -> Wide:
        grid = inputs.grid

        def maps(tokens: Tokens) -> Images:
            pattern = "rig t (m h w) (f c) -> (rig t m f) c h w"
            return rearrange(tokens, pattern, m=grid.views, h=grid.rows, f=TIME_STRIDE)

        noisy, last_known = self._images(inputs, inputs.latents.float())
        features = maps(model.to_head(F.layer_norm(video, video.shape[-1:])))
        if inputs.reprojected is None:
            with torch.autocast(video.device.type, enabled=False):
                sketch = Sketch.of_motion(last_known, maps(self.motion(model, video)[..., :FRAME_CHANNELS]))
            drawn = model.head(features, noisy, sketch)
        else:
            drawn = _drawn_over(model.head, features, noisy, _unfolded(inputs.reprojected.float(), grid))
        clean = self.config["latent_scale"] * drawn
        velocity = (noisy.values - clean) / noisy.noise  # equation 9, solved with equation 8
        sizes = {"n": grid.vehicles, "m": grid.views, "t": video.shape[1], "f": TIME_STRIDE}
        return cast(Tensor, rearrange(velocity, "(b n t m f) c h w -> b (f c) t h (n m w)", **sizes))

    def _images(self, inputs: DenoiserInputs, latents: Wide) -> tuple[NoisyImages, Images]:
        """Every video frame by itself: as it is now, and its camera's last known frame."""
        rig = {"n": inputs.grid.vehicles, "m": inputs.grid.views, "f": TIME_STRIDE}
        latents, last_known = latents.split([self.channels, 3], dim=1)
        scale = self.config["latent_scale"]
        time = (inputs.timestep.float() / 1000).expand(-1, latents.shape[2])
        time = repeat(time, "b t -> (b n t m f) 1 1 1", **rig)
        noisy = NoisyImages(_unfolded(latents, inputs.grid), scale * (1 - time), time.clamp(min=1e-3))
        return noisy, repeat(last_known / scale, "b c t h (n m w) -> (b n t m f) c h w", **rig)


def _drawn_over(head: PixelHead, features: Images, noisy: NoisyImages, layers: Images) -> Images:
    """When it only generates, a CPU takes a few images at a time."""
    count = len(layers)
    in_parts = layers.device.type == "cpu" and not torch.is_grad_enabled()
    at_once = max(DRAWN_AT_ONCE // layers[0, 0].numel(), 1) if in_parts else count
    parts = (slice(first, first + at_once) for first in range(0, count, at_once))
    return torch.cat([head(features[part], noisy[part], head.boxes(layers[part])) for part in parts])


def _unfolded(latents: Wide, grid: TokenGrid) -> Images:
    return rearrange(latents, "b (f c) t h (n m w) -> (b n t m f) c h w", n=grid.vehicles, m=grid.views, f=TIME_STRIDE)


def _pooled(latents: Wide) -> Wide:
    rows = latents[..., ::POOL, :].float() + latents[..., 1::POOL, :]  # torch's pooling is slower on a CPU
    return (rows[..., ::POOL] + rows[..., 1::POOL]) / POOL**2


def _waves(angles: Tensor) -> Tensor:
    return torch.cat([angles.sin(), angles.cos()], dim=-1)
