"""A clip as the trainer reads it: latents, text embeddings and cameras in one safetensors member of a shard."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from jaxtyping import Float, Float64
from safetensors.torch import load, save
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_sample

MEMBER = "latents.safetensors"


def clip_cameras(clip: Clip) -> Cameras:
    assert clip.calibration is not None
    return Cameras.from_pixels(
        clip.calibration.world_from_camera, clip.calibration.intrinsics, clip.meta.height, clip.meta.width
    )


@dataclass(frozen=True)
class EncodedClip:
    latents: Float[Tensor, "vehicle view channel time height width"]
    text: Float[Tensor, "token width"]
    world_from_camera: Float64[Tensor, "latent_time vehicle view 4 4"] | None = None
    intrinsics: Float64[Tensor, "vehicle view 3 3"] | None = None
    reprojected: Float[Tensor, "vehicle view channel_and_masks time height width"] | None = None

    def to_sample(self, id: str) -> dict[str, Any]:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in vars(self).items() if tensor is not None}
        return {"__key__": id, MEMBER: save(tensors)}

    @classmethod
    def read(cls, shard: Path, offset: int, size: int) -> Self:
        return cls(**load(read_sample(shard, offset, size)[MEMBER]))
