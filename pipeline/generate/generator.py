"""One held-out case: its generated video, and the model's loss with the right and the wrong cameras."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from codrive.models.cameras import invert_rigid
from codrive.models.encoders import to_frames, to_pixels
from codrive.models.flow import flow_loss, flow_times
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip, write_shard
from codrive.pipeline.devices import load_pipeline
from codrive.pipeline.latents import clip_cameras
from codrive.pipeline.params.training import Generate
from codrive.pipeline.seeds import seed_of


@dataclass(frozen=True)
class Case:
    row: Row
    other: Row  # lends its trajectories
    stratum: float  # where in each band of noise levels this case is measured


class Generator:
    def __init__(self, model: Path, clips: Path, settings: Generate, shift: float, crf: int, device: str) -> None:
        self.pipeline = load_pipeline(model, device)
        self.clips, self.settings, self.shift, self.crf = clips, settings, shift, crf

    def __call__(self, case: Case, folder: Path) -> None:
        clip = read_clip(self.clips, case.row)
        frames, cameras = clip.frames(), clip_cameras(clip)
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id))
        videos = {"codrive": self.pipeline(frames[:, :, 0], cameras, clip.meta.description or "", generator=generator)}
        if self.pipeline.depth is not None:
            videos["reprojection"] = to_frames(self.pipeline.reproject(to_pixels(frames[:, :, :1]), cameras).video)
        for method, video in videos.items():
            (folder / method).mkdir()
            write_shard(
                folder / method, clip.id, [Clip.from_frames(clip.id, clip.meta, video, self.crf, clip.calibration)]
            )
        (folder / "losses.json").write_text(
            json.dumps(self.losses(clip, read_clip(self.clips, case.other), case.stratum))
        )

    @torch.no_grad()
    def losses(self, clip: Clip, other: Clip, stratum: float) -> dict[str, float]:
        """The training loss on the recording, with the same noise for each choice of cameras."""
        pipeline, count = self.pipeline, self.settings.loss_times
        pixels = to_pixels(clip.frames(), pipeline.device)
        latents = pipeline.encode_video(pixels)[None]
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id, "loss"))
        noises = torch.randn(count, *latents.shape, generator=generator).to(latents)
        times = flow_times((torch.arange(count) + stratum) / count, self.shift).to(latents)

        true, theirs = clip_cameras(clip), clip_cameras(other).world_from_camera
        from_own_start = true.world_from_camera[:, :1] @ invert_rigid(theirs[:, :1]) @ theirs
        losses = {}
        for name, poses in {
            "true": true.world_from_camera,
            "other_poses": theirs,
            "other_motion": from_own_start,
        }.items():
            conditions = pipeline.conditions(
                pixels[:, :, :, :1], replace(true, world_from_camera=poses), clip.meta.description or ""
            )
            each = [
                flow_loss(pipeline.transformer, latents, noise, time[None], conditions)
                for noise, time in zip(noises, times, strict=True)
            ]
            losses[name] = torch.cat(each).mean().item()
        return losses
