"""What does a model draw where no first frame saw? `python -m benchmarks.unseen`, in a workspace that has run."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F

from codrive.models import CoDrivePipeline
from codrive.models.controls import Controls
from codrive.models.encoders import to_pixels
from codrive.models.paints import COOL, WARM
from codrive.models.reprojection import box_masks
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.core import layout
from codrive.pipeline.generate.generator import filmed_anew
from codrive.pipeline.model_io.latents import clip_controls
from codrive.pipeline.model_io.loading import load_pipeline

EVERY = 2  # of the benchmark's cases
UNSEEN = 0.2  # the reprojection's visibility
PAINTS = WARM | COOL
OVERTAKING = -10.0, 12.0  # metres ahead, at the first and the last frame
LANE = 3.5


def invention(pipeline: CoDrivePipeline, clips: Iterable[Clip]) -> tuple[float, float]:
    """The grey levels by which two seeds differ, and the first one's gradient as a share of the recording's."""
    totals = np.zeros(4)
    for clip in clips:
        recorded = clip.frames()
        reprojection = pipeline.reproject(to_pixels(recorded[:, :, :1]), clip_controls(clip))
        assert reprojection is not None
        unseen = (reprojection.masks[:, :, 0] < UNSEEN).numpy()
        seeded = [filmed_anew(pipeline, clip, torch.Generator().manual_seed(seed)) for seed in (0, 1)]
        first, second, truth = (video.mean(axis=-1) for video in (*seeded, recorded))
        gradients = (np.hypot(*np.gradient(grey, axis=(-2, -1))) for grey in (first, truth))
        totals += [unseen.sum(), *(values[unseen].sum() for values in (np.abs(first - second), *gradients))]
    pixels, difference, gradient, recorded_gradient = totals
    return difference / pixels, gradient / recorded_gradient


def overtakers_paint(pipeline: CoDrivePipeline, clip: Clip, paint: str) -> str:
    """A second vehicle comes from behind the clip's first. Returns the paint whose hue is nearest to what is drawn."""
    views = list(range(len(clip.meta.views)))
    alone = clip_controls(clip).of_cameras([0], views)
    assert alone.vehicle_from_camera is not None
    ahead = torch.linspace(*OVERTAKING, len(alone), dtype=torch.float64)
    offsets = torch.stack([ahead, torch.full_like(ahead, LANE)], dim=1)
    poses = alone.cameras.world_from_camera.repeat(1, 1, 2, 1, 1, 1)
    poses[0, :, 1, :, :3, 3] += (alone.vehicle_boxes().world_from_box()[:, 0, :3, :2] @ offsets[..., None]).mT
    cameras = replace(alone.cameras, world_from_camera=poses, intrinsics=alone.cameras.intrinsics.repeat(1, 2, 1, 1, 1))
    mounts = alone.vehicle_from_camera.repeat(2, 1, 1, 1)

    first_frames = clip.frames()[[0, 0], :, 0]
    prompt = f"City street, white sedan and {paint} sedan"
    video = pipeline(first_frames, cameras, prompt, generator=torch.Generator(), vehicle_from_camera=mounts)
    on_it = box_masks(Controls(cameras, None, mounts).during([-1]), *video.shape[3:5])[0, :, 0]
    colours = torch.tensor([video[0, :, -1][on_it].mean(axis=0).tolist(), *PAINTS.values()])
    drawn, *hues = F.normalize(colours - colours.mean(dim=1, keepdim=True))
    return list(PAINTS)[int((torch.stack(hues) @ drawn).argmax())]


@torch.no_grad()
def main() -> None:
    pipeline = load_pipeline(layout.MODEL, "cpu")
    clips = list(islice(read_clips(layout.BENCHMARK), 0, None, EVERY))
    difference, gradient = invention(pipeline, clips)
    print(f"Two seeds differ by {difference:.1f} grey levels, with {gradient:.0%} of the recording's gradient.")
    right = sum(overtakers_paint(pipeline, clip, paint) == paint for clip, paint in zip(clips, cycle(PAINTS)))
    print(f"{right} of {len(clips)} overtaking vehicles have the prompt's colour.")


if __name__ == "__main__":
    main()
