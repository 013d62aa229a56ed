"""The metrics with the simulator's exact depth and boxes, at the paper's size: `python -m benchmarks.floors`."""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks.drives import cases, exact_percepts, filmed, sized
from codrive.pipeline.clips.format import Calibration, Clip
from codrive.pipeline.evaluate import instances, scoring
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.targets import Targets, score_instances

CASES = 12
WITH_A_STOP = np.array([*range(25), *[25] * 10, *range(25, 51)])
PARAMS = sized(61, 384, 640)


def unoccluded(clip: Clip, observer: int, view: int) -> bool | None:
    """Whether most of the other vehicle's box shows that vehicle throughout its window; None without a window."""
    assert clip.truth and clip.truth.boxes is not None and clip.calibration  # noqa: PT018
    poses = clip.calibration.world_from_camera
    lens = clip.calibration.intrinsics[observer, view]
    targets = Targets.of(clip, PARAMS.evaluate)
    target = instances.expected(targets.corners, targets.present, poses[:, observer, view], lens, 384, 640)[
        1 - observer
    ]
    for time in target.window:
        left, top, right, bottom = np.nan_to_num(clip.truth.boxes[observer, view, time, 1 - observer]).astype(int)
        depth = clip.truth.depth[observer, view, time, top:bottom, left:right]
        if not depth.size or np.median(depth) < target.depths[time] - 3:
            return False
    return True if target.window else None


def measure(number: int) -> dict[str, list[float]]:
    (clip,) = filmed(PARAMS, cases("floors", range(number, number + 1)))
    assert clip.calibration is not None
    frames = clip.frames()
    calibration = clip.calibration
    percepts = exact_percepts(clip)

    scoring.score_scene(scores := CaseScores(), calibration, percepts)
    score_instances(scores, frames, calibration, Targets.of(clip, PARAMS.evaluate), percepts, "bytetrack")
    found = scores.observations
    windows = [clear for camera in np.ndindex(2, 3) if (clear := unoccluded(clip, *camera)) is not None]
    found["hit, unoccluded"] = [hit for hit, clear in zip(found["hit"], windows, strict=True) if clear]
    moved = CaseScores()
    for sideways in (4, -4):
        score_instances(moved, frames, calibration, Targets.of(clip, PARAMS.evaluate, sideways), percepts, "bytetrack")
    found["hit, moved 4 m"] = moved.observations["hit"]

    times = WITH_A_STOP if number % 2 else np.arange(61)
    calibration = Calibration(calibration.world_from_camera[times], calibration.intrinsics)
    fronts = {
        camera: replace(percept, depth=percept.depth[times], boxes=[percept.boxes[time] for time in times])
        for camera, percept in percepts.items()
        if camera[1] == 1
    }
    for matcher in ("flow", "sift"):
        settings = PARAMS.evaluate.model_copy(update={"matcher": matcher})
        scoring.score_control(scores := CaseScores(), frames[:, :, times], calibration, fronts, settings)
        found[f"ade, {matcher}"] = scores.observations["ade"]
    return found


def main() -> None:
    pooled: dict[str, list[float]] = defaultdict(list)
    with ProcessPoolExecutor(2) as workers:
        for case in workers.map(measure, range(CASES)):
            for name, values in case.items():
                pooled[name] += values
    for name, values in pooled.items():
        middle = np.median(values) if name.endswith("le") else np.mean(values)
        print(f"{name}: {middle:.3f} over {len(values)} observations, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
