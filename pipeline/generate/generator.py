"""One held-out case: its generated video, and the model's loss with the right and the wrong cameras."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from codrive.models.cameras import Cameras, invert_rigid
from codrive.models.encoders import Pixels, to_frames, to_pixels
from codrive.models.flow import Conditions, flow_loss, flow_times
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip, write_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import seed_of
from codrive.pipeline.model_io.latents import clip_cameras
from codrive.pipeline.model_io.loading import load_pipeline, loading
from codrive.pipeline.params.training import Generate


@dataclass(frozen=True)
class GenerationJob:
    row: Row
    other: Row | None  # the case that lends its trajectories, as the wrong ones
    stratum: float  # where in each band of noise levels this case's loss is measured, from 0 to 1


class Generator:
    def __init__(
        self, model: Path, denoiser: Path | None, clips: Path, settings: Generate, shift: float, crf: int, device: str
    ) -> None:
        self.pipeline = load_pipeline(model, device)
        if denoiser:
            with loading(str(denoiser)):
                checkpoint = CoDriveTransformer.from_pretrained(
                    denoiser, dtype=self.pipeline.vae.dtype, use_safetensors=True
                )
            self.pipeline.transformer = checkpoint.to(device)
            self.pipeline.painter = None  # it was fitted to another denoiser
        self.clips = clips
        self.settings = settings
        self.shift = shift
        self.crf = crf

    @torch.no_grad()
    def __call__(self, job: GenerationJob, folder: Path) -> None:
        pipeline = self.pipeline
        clip = read_clip(self.clips, job.row)
        frames = clip.frames()
        cameras = clip_cameras(clip)
        prompt = clip.meta.description or ""
        try:
            pipeline.check_inputs(frames[:, :, 0], cameras)
        except ValueError as error:
            raise UserError(f"{clip.id}: {error}") from error

        pixels = to_pixels(frames, pipeline.device)
        first_frames = pixels[:, :, :, :1]
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id))
        draft = pipeline.draft(first_frames, cameras, prompt, generator=generator)
        videos = {"codrive": pipeline.video_of(draft)}
        if draft.reprojection:
            videos["reprojection"] = to_frames(draft.reprojection.video)
        for method, video in videos.items():
            (folder / method).mkdir()
            generated = Clip.from_frames(clip.id, clip.meta, video, self.crf, clip.calibration)
            write_shard(folder / method, clip.id, [generated])

        if job.other:
            conditions = {"true": draft.conditions}
            for name, wrong in _wrong_cameras(cameras, clip_cameras(read_clip(self.clips, job.other))).items():
                conditions[name] = pipeline.conditions(first_frames, wrong, prompt)
            (folder / "losses.json").write_text(json.dumps(self._losses(pixels, conditions, job)))

    def _losses(self, pixels: Pixels, choices: dict[str, Conditions], job: GenerationJob) -> dict[str, float]:
        """The training loss on the recording, with the same noise for each choice of cameras."""
        model = self.pipeline.transformer
        latents = self.pipeline.encode_video(pixels)[None]
        count = self.settings.loss_times
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, job.row["id"], "loss"))
        noises = torch.randn(count, *latents.shape, generator=generator).to(latents)
        times = flow_times((torch.arange(count)[:, None] + job.stratum) / count, self.shift).to(latents)
        draws = list(zip(noises, times, strict=True))
        with torch.autocast(latents.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
            return {
                name: sum(flow_loss(model, latents, noise, time, conditions).item() for noise, time in draws) / count
                for name, conditions in choices.items()
            }


def _wrong_cameras(own: Cameras, other: Cameras) -> dict[str, Cameras]:
    """Another case's poses, and another case's motion from this case's starting poses."""
    theirs = other.world_from_camera
    from_own_start = own.world_from_camera[:, :1] @ invert_rigid(theirs[:, :1]) @ theirs
    return {
        "other_poses": replace(own, world_from_camera=theirs),
        "other_motion": replace(own, world_from_camera=from_own_start),
    }
