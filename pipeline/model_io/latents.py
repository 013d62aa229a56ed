"""A clip as the trainer reads it: latents, embeddings and cameras, in a safetensors member of a shard for each size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import av
import numpy as np
import torch
from jaxtyping import Float, Float64
from safetensors.torch import load, save
from torch import Tensor

from codrive.models.cameras import Cameras
from codrive.models.controls import Boxes, Controls
from codrive.models.encoders import Frames, to_pixels
from codrive.models.flow import Conditions, Prompt
from codrive.models.pipeline import CoDrivePipeline
from codrive.models.sizes import frames_of, video_frames
from codrive.pipeline.clips.actors import ACTOR_KINDS, Actors
from codrive.pipeline.clips.cropping import Crop
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.video import decode_video


def member_of(height: int, width: int) -> str:
    return f"{height}x{width}.safetensors"


def clip_cameras(clip: Clip) -> Cameras:
    assert clip.calibration is not None
    return Cameras.from_pixels(
        clip.calibration.world_from_camera, clip.calibration.intrinsics, clip.meta.height, clip.meta.width
    )


def actor_boxes(actors: Actors) -> Boxes:
    return Boxes(
        torch.tensor(actors.poses, dtype=torch.float64),
        torch.tensor(actors.sizes, dtype=torch.float32),
        torch.tensor([ACTOR_KINDS.index(kind) for kind in actors.kinds], dtype=torch.long),
        torch.tensor(actors.colours, dtype=torch.float32),
        torch.tensor(actors.present, dtype=torch.bool),
    )


def clip_controls(clip: Clip) -> Controls:
    mounts = torch.tensor(clip.vehicles.vehicle_from_camera) if clip.vehicles else None
    return Controls(clip_cameras(clip), actor_boxes(clip.actors) if clip.actors else None, mounts)


@dataclass(frozen=True)
class Excerpt:
    """Some of a clip's cameras and frames, at a size of choice."""

    frames: Frames
    controls: Controls | None
    description: str

    @classmethod
    def of(
        cls,
        clip: Clip,
        description: str,
        vehicles: Sequence[int],
        views: Sequence[int],
        frames: range,
        height: int,
        width: int,
    ) -> Self:
        meta = clip.meta
        videos = []
        lenses = []
        for vehicle, view in ((vehicle, view) for vehicle in vehicles for view in views):
            video = decode_video(clip.videos[f"{meta.vehicles[vehicle]}_{meta.views[view]}"], frames)
            lens = clip.calibration.intrinsics[vehicle, view] if clip.calibration else None
            if (height, width) != (meta.height, meta.width):
                pictures = [av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in video]
                crop = Crop(pictures[0], (width, height), lens)
                video = np.stack(list(map(crop, pictures)))
                lens = None if lens is None else crop.intrinsics
            videos.append(video)
            lenses.append(lens)
        rig = (len(vehicles), len(views))
        controls = None
        if clip.calibration:
            controls = clip_controls(clip).during(list(frames)).of_cameras(list(vehicles), list(views))
            poses = controls.cameras.world_from_camera[0]
            cameras = Cameras.from_pixels(poses, np.array(lenses).reshape(*rig, 3, 3), height, width)
            controls = replace(controls, cameras=cameras)
        return cls(np.reshape(videos, (*rig, len(frames), height, width, 3)), controls, description)

    def during(self, times: list[int]) -> Self:
        return type(self)(self.frames[:, :, times], self.controls and self.controls.during(times), self.description)


@dataclass(frozen=True)
class EncodedClip:
    latents: Float[Tensor, "vehicle view channel time height width"]
    text: Float[Tensor, "token width"]
    glyphs: Float[Tensor, "glyph width"] | None = None
    images: Float[Tensor, "vehicle token width"] | None = None  # of the middle views
    world_from_camera: Float64[Tensor, "latent_time vehicle view 4 4"] | None = None
    intrinsics: Float64[Tensor, "vehicle view 3 3"] | None = None
    reprojected: Float[Tensor, "vehicle view channel_and_masks time height width"] | None = None

    @classmethod
    def encode(cls, excerpt: Excerpt, pipeline: CoDrivePipeline, prompt: Prompt, only: list[int] | None = None) -> Self:
        """All latent frames, or `only` some, in rising order from 0."""
        if only and pipeline.encodes_frames_apart:
            return cls.encode(excerpt.during(frames_of(only)), pipeline, prompt)
        if only:
            return cls.encode(excerpt.during(list(range(video_frames(only[-1] + 1)))), pipeline, prompt).during(only)
        pixels = to_pixels(excerpt.frames, pipeline.vae.device)
        return cls.of(pipeline.encode_video(pixels), pipeline.conditions(pixels[:, :, :, :1], excerpt.controls, prompt))

    @classmethod
    def of(cls, latents: Tensor, conditions: Conditions) -> Self:
        (prompt,) = conditions.prompts
        cameras = conditions.cameras
        # A language model's features can exceed the range of fp16.
        return cls(
            latents=latents.half(),
            text=prompt.text.bfloat16(),
            glyphs=None if prompt.glyphs is None else prompt.glyphs.bfloat16(),
            images=None if conditions.images is None else conditions.images[0].bfloat16(),
            world_from_camera=cameras.world_from_camera[0] if isinstance(cameras, Cameras) else None,
            intrinsics=cameras.intrinsics[0] if isinstance(cameras, Cameras) else None,
            reprojected=None if conditions.reprojected is None else conditions.reprojected[0].half(),
        )

    def of_cameras(self, vehicles: list[int], views: list[int]) -> Self:
        return replace(
            self,
            latents=self.latents[vehicles][:, views],
            images=None if self.images is None else self.images[vehicles],
            world_from_camera=None
            if self.world_from_camera is None
            else self.world_from_camera[:, vehicles][:, :, views],
            intrinsics=None if self.intrinsics is None else self.intrinsics[vehicles][:, views],
            reprojected=None if self.reprojected is None else self.reprojected[vehicles][:, views],
        )

    def during(self, latent_times: list[int]) -> Self:
        """The codecs are causal, so a clip's first latent frames are those of a shorter clip."""
        return replace(
            self,
            latents=self.latents[:, :, :, latent_times],
            world_from_camera=None if self.world_from_camera is None else self.world_from_camera[latent_times],
            reprojected=None if self.reprojected is None else self.reprojected[:, :, :, latent_times],
        )

    def to_bytes(self) -> bytes:
        return save({name: tensor.cpu().contiguous() for name, tensor in vars(self).items() if tensor is not None})

    @classmethod
    def from_bytes(cls, member: bytes) -> Self:
        return cls(**load(member))
