"""One held-out case: its generated video, and the model's loss with the right and the wrong cameras."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from codrive.models.cameras import Cameras, invert_rigid
from codrive.models.encoders import Frames, to_frames, to_pixels
from codrive.models.flow import flow_loss, flow_times
from codrive.models.pipeline import CoDrivePipeline
from codrive.models.sizes import latent_frames, video_frames
from codrive.models.transformer import CoDriveTransformer
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip, write_shard
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import seed_of
from codrive.pipeline.model_io.latents import clip_cameras, clip_controls
from codrive.pipeline.model_io.loading import load_pipeline, loading
from codrive.pipeline.model_io.pairing import require_pair
from codrive.pipeline.params.training import Generate


@dataclass(frozen=True)
class GenerationJob:
    row: Row
    other: Row | None  # the case that lends its trajectories, as the wrong ones
    stratum: float  # where in each band of noise levels this case's loss is measured, from 0 to 1


def filmed_anew(pipeline: CoDrivePipeline, clip: Clip, generator: torch.Generator) -> Frames:
    """From the clip's first frames, description, cameras and actors."""
    controls = clip_controls(clip)
    return pipeline(
        clip.frames()[:, :, 0],
        controls.cameras,
        clip.meta.description or "",
        generator=generator,
        actors=controls.actors if pipeline.config["actors"] and pipeline.draws_actors else None,
        vehicle_from_camera=controls.vehicle_from_camera,
    )


class Generator:
    def __init__(
        self, model: Path, denoiser: Path | None, clips: Path, settings: Generate, shift: float, crf: int, device: str
    ) -> None:
        self.pipeline = load_pipeline(model, device)
        if denoiser:
            require_pair(denoiser, model)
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
        clip = read_clip(self.clips, job.row)
        frames = clip.frames()
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id))
        try:
            videos = (
                self._posed(clip, frames, generator) if clip.calibration else self._unposed(clip, frames, generator)
            )
        except ValueError as error:
            raise UserError(f"{clip.id}: {error}") from error
        for method, video in videos.items():
            (folder / method).mkdir()
            generated = Clip.from_frames(
                clip.id, clip.meta, video, self.crf, clip.calibration, actors=clip.actors, vehicles=clip.vehicles
            )
            write_shard(folder / method, clip.id, [generated])
        if job.other:
            (folder / "losses.json").write_text(json.dumps(self._losses(clip, frames, job)))

    def _posed(self, clip: Clip, frames: Frames, generator: torch.Generator) -> dict[str, Frames]:
        pipeline = self.pipeline
        video = filmed_anew(pipeline, clip, generator)
        reprojection = pipeline.reproject(to_pixels(frames[:, :, :1], pipeline.device), clip_controls(clip))
        return {"codrive": video} | ({"reprojection": to_frames(reprojection.video)} if reprojection else {})

    def _unposed(self, clip: Clip, frames: Frames, generator: torch.Generator) -> dict[str, Frames]:
        """Without poses the model drives as it likes."""
        pipeline = self.pipeline
        prompt = pipeline.encode_text(clip.meta.description or "")
        conditions = pipeline.conditions(to_pixels(frames[:, :, :1], pipeline.device), None, prompt)
        latents = pipeline.sample(conditions, latent_frames(clip.meta.frames), generator=generator)
        return {"codrive": pipeline.decode_video(latents[0])[:, :, : clip.meta.frames]}

    def _losses(self, clip: Clip, frames: Frames, job: GenerationJob) -> dict[str, float]:
        """The flow loss on the recording, with the same noise for each choice of cameras."""
        assert job.other is not None
        pipeline = self.pipeline
        model = pipeline.transformer
        length = video_frames(2) if model.config["causal"] else clip.meta.frames  # what it was trained on
        pixels = to_pixels(frames[:, :, :length], pipeline.device)
        latents = pipeline.encode_video(pixels)[None]
        prompt = pipeline.encode_text(clip.meta.description or "")
        count = self.settings.loss_times
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id, "loss"))
        noises = torch.randn(count, *latents.shape, generator=generator).to(latents)
        times = flow_times((torch.arange(count)[:, None] + job.stratum) / count, self.shift).to(latents)

        controls = clip_controls(clip)
        wrong = _wrong_cameras(controls.cameras, clip_cameras(read_clip(self.clips, job.other)))
        losses = {}
        for name, cameras in ({"true": controls.cameras} | wrong).items():
            told = replace(controls, cameras=cameras).during(slice(length))
            conditions = pipeline.conditions(pixels[:, :, :, :1], told, prompt)
            with torch.autocast(latents.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
                draws = zip(noises, times, strict=True)
                losses[name] = fmean(flow_loss(model, latents, *draw, conditions).item() for draw in draws)
        return losses


def _wrong_cameras(own: Cameras, other: Cameras) -> dict[str, Cameras]:
    """Another case's poses, and another case's motion from this case's starting poses."""
    theirs = other.world_from_camera
    from_own_start = own.world_from_camera[:, :1] @ invert_rigid(theirs[:, :1]) @ theirs
    return {
        "other_poses": replace(own, world_from_camera=theirs),
        "other_motion": replace(own, world_from_camera=from_own_start),
    }
