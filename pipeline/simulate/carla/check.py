"""`codrive carla-check`: films one case and tests its timing and geometry against its own depth."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import at, in_image, lift, pixel_centres, project
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.params.root import Params
from codrive.pipeline.simulate.cases import Recorder
from codrive.pipeline.simulate.collection import list_shards, open_simulator

TRUTH_EVERY = 4
FARTHEST = 35.0
DEPTH_TOLERANCE = 0.03
LEAST_AGREEMENT = 0.5  # the rest may be hidden from one of the two cameras


def check_carla(params: Params) -> None:
    settings = params.simulate
    if settings.pairs.simulator != "carla":
        raise UserError("simulate.pairs does not use CARLA. Set its `simulator` and `towns`.")
    case = replace(
        next(iter(list_shards("pairs", settings.pairs, settings).values()))[0], vehicles=2, truth_every=TRUTH_EVERY
    )
    # Cars that head the same way would look alike whether or not their images are a frame late.
    planning = settings.planning.model_copy(update={"modes": ("crossing", "oncoming")})
    with closing(open_simulator("carla", params)) as simulator:
        recorder = Recorder(simulator, params.clips, planning, settings.rig)
        _ = recorder.planner(case).held_modes
        started = time.monotonic()
        clip, rejections = recorder.record(case)
        seconds = time.monotonic() - started
    say(f"Filmed a case in {case.town} in {seconds:.1f} s, after {rejections.total()} rejections, with depth cameras:")
    say(f"{3600 / seconds:,.0f} clips per hour on one server")
    verify(clip)
    say("Synchronisation and geometry are right")


def verify(clip: Clip) -> None:
    frames = clip.frames()
    results = {lag: _agreement(clip, frames, lag) for lag in (-1, 0, 1)}
    for lag, (share, colour) in results.items():
        say(f"With poses {lag:+d} frames off, {share:.1%} of the depth agrees and colours differ by {colour:.1f}")
    if max(share for share, _ in results.values()) < LEAST_AGREEMENT:
        raise UserError("the two vehicles' depth does not agree: the cameras' geometry is wrong.")
    if max(results, key=lambda lag: results[lag][0]) or min(results, key=lambda lag: results[lag][1]):
        raise UserError("the images fit the poses of another frame better: they are out of step.")


def _agreement(clip: Clip, frames: np.ndarray, lag: int) -> tuple[float, float]:
    """Lift vehicle A's pixels and find them in B's images: the share whose depth agrees, and their colour error."""
    assert clip.truth is not None and clip.calibration is not None  # noqa: PT018
    intrinsics = clip.calibration.intrinsics[0, 0]
    poses = clip.calibration.world_from_camera
    agrees = [np.zeros(0)]
    colour_errors = [np.zeros(0)]
    for index, frame in list(enumerate(clip.truth.frames))[1:-1]:
        for source, target in np.ndindex(3, 3):
            depth = clip.truth.depth[0, source, index]
            pixels = pixel_centres(depth < FARTHEST)
            points = lift(pixels, at(depth, pixels), intrinsics, poses[frame + lag, 0, source])
            there, z = project(points, intrinsics, poses[frame + lag, 1, target])
            inside = in_image(there, z, clip.meta.height, clip.meta.width, FARTHEST) & (z > 1)
            pixels = pixels[inside]
            there = there[inside]
            z = z[inside]
            agrees.append(np.abs(at(clip.truth.depth[1, target, index], there) / z - 1) < DEPTH_TOLERANCE)
            seen = at(frames[0, source, frame], pixels).astype(float)
            colour_errors.append(np.abs(at(frames[1, target, frame], there) - seen).mean(axis=-1))
    if not len(np.concatenate(agrees)):
        raise UserError("the two vehicles saw no common ground. The check needs at least 9 frames; try another seed.")
    return float(np.concatenate(agrees).mean()), float(np.concatenate(colour_errors).mean())
