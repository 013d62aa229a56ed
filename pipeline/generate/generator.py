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
class Case:
    row: Row
    other: Row | None  # lends its trajectories
    stratum: float  # where in each band of noise levels this case is measured


class Generator:
    def __init__(
        self, model: Path, denoiser: Path | None, clips: Path, settings: Generate, shift: float, crf: int, device: str
    ) -> None:
        self.pipeline = load_pipeline(model, device)
        if denoiser:
            with loading(str(denoiser)):
                stage = CoDriveTransformer.from_pretrained(
                    denoiser, dtype=self.pipeline.vae.dtype, use_safetensors=True
                )
            self.pipeline.transformer, self.pipeline.painter = stage.to(device), None  # it was fitted to another
        self.clips, self.settings, self.shift, self.crf = clips, settings, shift, crf

    @torch.no_grad()
    def __call__(self, case: Case, folder: Path) -> None:
        pipeline, clip = self.pipeline, read_clip(self.clips, case.row)
        pixels, cameras, prompt = (
            to_pixels(frames := clip.frames(), pipeline.device),
            clip_cameras(clip),
            clip.meta.description or "",
        )
        try:
            pipeline.check_inputs(frames[:, :, 0], cameras)
        except ValueError as error:
            raise UserError(f"{clip.id}: {error}") from error
        first = pixels[:, :, :, :1]
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, clip.id))
        draft = pipeline.draft(first, cameras, prompt, generator=generator)
        videos = {"codrive": pipeline.video_of(draft)}
        if draft.reprojection:
            videos["reprojection"] = to_frames(draft.reprojection.video)
        for method, video in videos.items():
            (folder / method).mkdir()
            write_shard(
                folder / method, clip.id, [Clip.from_frames(clip.id, clip.meta, video, self.crf, clip.calibration)]
            )
        if case.other:
            wrong = _exchanged(cameras, clip_cameras(read_clip(self.clips, case.other)))
            choices = {"true": draft.conditions} | {
                name: pipeline.conditions(first, other, prompt) for name, other in wrong.items()
            }
            (folder / "losses.json").write_text(json.dumps(self._losses(pixels, choices, case)))

    def _losses(self, pixels: Pixels, choices: dict[str, Conditions], case: Case) -> dict[str, float]:
        """The training loss on the recording, with the same noise for each choice of cameras."""
        latents, count = self.pipeline.encode_video(pixels)[None], self.settings.loss_times
        generator = torch.Generator().manual_seed(seed_of(self.settings.seed, case.row["id"], "loss"))
        noises = torch.randn(count, *latents.shape, generator=generator).to(latents)
        times = flow_times((torch.arange(count)[:, None] + case.stratum) / count, self.shift).to(latents)
        model, draws = self.pipeline.transformer, list(zip(noises, times, strict=True))
        with torch.autocast(latents.device.type, torch.bfloat16, model.dtype == torch.bfloat16):
            return {
                name: sum(flow_loss(model, latents, *draw, conditions).item() for draw in draws) / count
                for name, conditions in choices.items()
            }


def _exchanged(own: Cameras, other: Cameras) -> dict[str, Cameras]:
    theirs = other.world_from_camera
    from_own_start = own.world_from_camera[:, :1] @ invert_rigid(theirs[:, :1]) @ theirs
    return {
        "other_poses": replace(own, world_from_camera=theirs),
        "other_motion": replace(own, world_from_camera=from_own_start),
    }
