"""Generation step by step: each step goes on from the last frames, and from the memory of all earlier ones."""

import copy
from typing import TYPE_CHECKING, Self

import torch

from codrive.models.cameras import Cameras
from codrive.models.controls import Boxes, Colours, Controls
from codrive.models.encoders import Frames, Pixels, to_pixels
from codrive.models.flow import Conditions, Latents, Prompt, white_noise
from codrive.models.reprojection import Reprojection
from codrive.models.sizes import latent_frames, video_frames
from codrive.models.world_noise import WorldNoise

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline


class Rollout:
    """`CoDrivePipeline.start` makes one. A step sees only its own commands, so no frame depends on a later step's."""

    def __init__(
        self,
        pipeline: CoDrivePipeline,
        first_frames: Pixels,
        controls: Controls,
        prompt: Prompt,
        generator: torch.Generator | None,
        frames_per_step: int,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> None:
        self.pipeline = pipeline
        self.prompt = prompt
        self.generator = generator
        self.frames_per_step = frames_per_step
        self.steps = steps
        self.guidance = guidance
        self.last_frames = first_frames
        self.last_controls = controls
        self.memory = pipeline.remember(first_frames, controls)
        self.world_noise = None
        if pipeline.transformer.config["free_running"]:
            self.world_noise = WorldNoise.drawn(controls.cameras.world_from_camera[0, 0, 0, 0], generator)

    def paint_unseen(self, colours: Colours) -> None:
        if self.memory:
            self.memory = self.memory.with_colours(colours)

    def step(self, cameras: Cameras, actors: Boxes | None = None) -> Frames:
        """The frames for the next poses, up to `frames_per_step` of them. The actors are those of the start."""
        controls = Controls(cameras, actors, self.last_controls.vehicle_from_camera)
        if not 1 <= len(controls) <= self.frames_per_step:
            raise ValueError(f"a step takes 1 to {self.frames_per_step} poses of each camera, not {len(controls)}")
        controls.check(rig=self.last_frames.shape[:2])
        expected = len(self.last_controls.actors or ())
        if len(actors or ()) != expected:
            raise ValueError(f"the rollout started with {expected} actors. Mark those that come or go by `present`")
        return self.advance(controls)[:, :, 1:]

    def copy(self) -> Self:
        """A rollout that goes on from here by itself. With the same commands, it gives the same frames."""
        twin = copy.copy(self)
        twin.generator = self.generator and self.generator.clone_state()
        return twin

    @torch.inference_mode()
    def advance(self, controls: Controls) -> Frames:
        """The last frame as it is decoded now, then the new ones."""
        conditions, reprojection = self.conditions(controls)
        noise = self.noise(conditions, reprojection, controls)
        latents = self.pipeline.sample(conditions, noise.shape[4], self.steps, self.guidance, noise=noise)
        frames = self.pipeline.video_of(latents, conditions, reprojection)[:, :, : len(controls) + 1]
        self.go_on_from(frames, controls)
        return frames

    def go_on_from(self, frames: Frames, controls: Controls) -> None:
        """Take the last of these frames as the result of a step."""
        self.last_frames = to_pixels(frames[:, :, -1:], self.last_frames.device)
        self.last_controls = controls.during([-1])
        latest = self.pipeline.remember(self.last_frames, self.last_controls)
        if self.memory and latest:
            self.memory = self.memory.with_latest(latest)

    def conditions(self, controls: Controls) -> tuple[Conditions, Reprojection | None]:
        """What the denoiser is told for the next step. Poses count from the last frame's, wherever the drive began."""
        window = self._window(controls)
        reprojection = self.pipeline.reproject(self.last_frames, window, self.memory)
        return self.pipeline.conditions(self.last_frames, window, self.prompt, reprojection), reprojection

    def noise(self, conditions: Conditions, reprojection: Reprojection | None, controls: Controls) -> Latents:
        """What the sampler starts from in the next step."""
        white = white_noise(conditions.first, latent_frames(len(controls) + 1), self.generator)
        if self.world_noise is None or reprojection is None:
            return white
        with torch.autocast(white.device.type, enabled=False):
            anchored = self.pipeline.vae.fold(self.world_noise.seen_in(reprojection, self._window(controls)))
        return torch.as_tensor((white + anchored) / 2**0.5)

    def _window(self, controls: Controls) -> Controls:
        """The last frame and the next ones. The last pose is held to fill the last latent frame."""
        frames = len(controls) + 1
        times = torch.arange(video_frames(latent_frames(frames))).clamp(max=frames - 1)
        return self.last_controls.then(controls).during(times)
