"""Fine-tuning, with each real drive left out in turn: `python -m benchmarks.real_drives DRIVES OUT [MODEL]`.

DRIVES holds a folder for each posed drive. OUT gets the workspace, and a picture of each drive's last frames.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

from codrive.models.depth import FARTHEST, pixel_rays
from codrive.models.encoders import to_frames, to_pixels
from codrive.models.memory import Memory
from codrive.models.reprojection import reproject
from codrive.pipeline.clips.format import USUAL_CAMERA_HEIGHT, Clip
from codrive.pipeline.clips.shards import read_clips
from codrive.pipeline.clips.suites import HELD_OUT
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.psnr import psnr
from codrive.pipeline.model_io.latents import clip_controls
from codrive.pipeline.params.files import PARAMS, read_yaml, with_overrides, write_yaml

WALLS = (4, 6, 8, 11, 15)  # metres to either side; each drive gets the one that suits it best


def psnr_between_walls(clip: Clip, walls: float) -> float:
    """Of the first frame, reprojected as if it showed a flat road between two walls."""
    frames = clip.frames()
    controls = clip_controls(clip)
    first = to_pixels(frames[:, :, :1])[:, :, :, 0].flatten(0, 1)
    right, down, _ = pixel_rays(controls.cameras.intrinsics.flatten(0, 2).float(), *first.shape[2:]).unbind(dim=1)
    nearness = torch.maximum(down / USUAL_CAMERA_HEIGHT, right.abs() / walls).clamp(min=1 / FARTHEST)
    memory = Memory.of(first, 1 / nearness.view_as(first[:, 0]), controls.during([0]))
    return psnr(to_frames(reproject(memory, controls).video), frames)


def save_last_frames(workspace: Path, file: Path) -> None:
    """The recording, then the model before and after fine-tuning."""
    folders = HELD_OUT.clips, HELD_OUT.generated / "before", HELD_OUT.generated / "codrive"
    rows = [np.hstack([clip.frames()[0, 0, -1] for clip in read_clips(workspace / folder)]) for folder in folders]
    Image.fromarray(np.vstack(rows)).save(file)


def leave_out(unseen: Path, drives: list[Path], workspace: Path) -> None:
    sources = {drive.name: {"root": str(drive)} | ({"use_as": "test"} if drive == unseen else {}) for drive in drives}
    settings = read_yaml(workspace / PARAMS) | {"sources": sources}
    write_yaml(with_overrides(settings, ["caption.backend=none", "cases.held_out=100"]), workspace / PARAMS)
    started = time.monotonic()
    subprocess.run(["dvc", "repro", "--quiet"], cwd=workspace, check=True)
    print(f"Without {unseen.name}, `dvc repro` took {(time.monotonic() - started) / 60:.1f} minutes.")

    scores = json.loads((workspace / layout.METRICS).read_bytes())
    for method in ("frozen", "before", "codrive"):
        real = scores[HELD_OUT.name][method]
        print(f"  {method}: {real['psnr']:.2f} dB, ADE {real['ade']:.2f} m; simulator {scores[method]['psnr']:.2f} dB")
    clips = list(read_clips(workspace / HELD_OUT.clips))
    best = max(fmean(psnr_between_walls(clip, walls) for clip in clips) for walls in WALLS)
    print(f"  a road and two walls: {best:.2f} dB", flush=True)
    save_last_frames(workspace, workspace.with_name(f"{unseen.name}.png"))


def main(drives: str, out: str, model: str = str(layout.MODEL)) -> None:
    """The drives share one workspace, so only the first run simulates and fits the evaluator."""
    workspace = Path(out, "workspace")
    subprocess.run(["codrive", "init", workspace, "--from", model], check=True)
    folders = sorted(folder.resolve() for folder in Path(drives).iterdir() if folder.is_dir())
    for unseen in folders:
        leave_out(unseen, folders, workspace)


if __name__ == "__main__":
    main(*sys.argv[1:])
