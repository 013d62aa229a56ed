"""Noise that stays with the street, so that what a model invents from it is the same in every frame and camera."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Float64
from torch import Tensor

from codrive.models.controls import CAMERAS_ABOVE_FLOOR, Controls
from codrive.models.reprojection import COARSE, GUIDES, Reprojection

WAVES = 24
WAVELENGTHS = 2.0, 16.0  # metres
ROAD = 0.3  # metres up to which a surface counts as the road


@dataclass(frozen=True)
class WorldNoise:
    """Plane waves in space, mixed into three channels of about unit variance."""

    origin: Float64[Tensor, "3"]
    wave_vectors: Float64[Tensor, "xyz wave"]
    phases: Float64[Tensor, " wave"]
    mixing: Float[Tensor, "wave 3"]

    @classmethod
    def drawn(cls, world_from_camera: Float[Tensor, "4 4"], generator: torch.Generator | None) -> Self:
        """Around one camera, so that it does not matter where the world's axes lie."""
        device = generator.device if generator else None
        directions = torch.randn(3, WAVES, generator=generator, device=device).cpu().double()
        sizes, phases = torch.rand(2, WAVES, generator=generator, device=device).cpu().double()
        mixing = torch.randn(WAVES, 3, generator=generator, device=device).cpu() * (2 / WAVES) ** 0.5
        shortest, longest = WAVELENGTHS
        wave_numbers = 2 * torch.pi / (shortest * (longest / shortest) ** sizes)
        pose = world_from_camera.cpu().double()
        return cls(
            pose[:3, 3], pose[:3, :3] @ F.normalize(directions, dim=0) * wave_numbers, 2 * torch.pi * phases, mixing
        )

    def seen_in(
        self, reprojection: Reprojection, controls: Controls
    ) -> Float[Tensor, "vehicle view 3 time height width"]:
        """On each pixel's surface. Road users have none."""
        guides = reprojection.guides[..., ::COARSE, ::COARSE]
        place, _, _, log_depth, *_ = guides.movedim(2, -1).split(GUIDES, dim=-1)
        eyes = rearrange(
            controls.cameras.world_from_camera[0, ..., :3, 3].cpu() - self.origin, "t n m c -> n m t 1 1 c"
        )
        # A guide's place is measured from the road below its camera.
        phases = (eyes[..., :2] @ self.wave_vectors[:2] + self.phases) % (2 * torch.pi)
        wave_vectors = self.wave_vectors.to(guides)
        waves = (place @ wave_vectors + phases.to(guides)).sin()

        # Waves that are finer than the pixels would flicker.
        depth = log_depth.exp()
        focal = controls.cameras.intrinsics[0, ..., 0, 0].to(guides) * reprojection.guides.shape[-1]
        foreshortening = torch.where(place[..., 2:] < ROAD, depth / CAMERAS_ABOVE_FLOOR, 1).clamp(min=1)
        metres_per_pixel = depth / focal[:, :, None, None, None, None] * foreshortening
        waves = waves * (1.5 - metres_per_pixel * wave_vectors.norm(dim=0) / 2).clamp(0, 1)

        coarse = rearrange(waves @ self.mixing.to(guides), "n m t h w c -> (n m) (c t) h w")
        noise = F.interpolate(coarse, reprojection.guides.shape[-2:], mode="bilinear").reshape_as(reprojection.video)
        return noise * (1 - reprojection.masks[:, :, 1:])
