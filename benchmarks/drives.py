"""Made-up drives: simulated ones with exact depth, and a plain video."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.evaluate.case_scores import CameraIndex
from codrive.pipeline.evaluate.perceiver import Perceiver, Percept
from codrive.pipeline.evaluate.scoring import Scorer
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.params.root import Params
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder


def quick_with(*overrides: str) -> Params:
    return validated(with_overrides(preset("quick"), overrides), "the benchmark")


def sized(frames: int, height: int, width: int) -> Params:
    return quick_with(f"clips={{frames: {frames}, height: {height}, width: {width}}}")


def cases(name: str, numbers: range, vehicles: int = 2, truth_every: int = 1) -> list[Case]:
    """Three to a town. `name` seeds them, and no preset has such towns."""
    return [Case(f"{name}-{n}", name, f"{name}-{n // 3}", "downtown", vehicles, n, 0, truth_every) for n in numbers]


def filmed(params: Params, wanted: list[Case]) -> list[Clip]:
    with closing(BuiltinSimulator()) as simulator:
        recorder = Recorder(simulator, params.clips, params.simulate.planning, params.simulate.rig)
        return [recorder.record(case)[0] for case in wanted]


def exact_percepts(clip: Clip) -> dict[CameraIndex, Percept]:
    scorer = Scorer(Path(), {}, Perceiver(quick_with().evaluate, Path(), "cpu"), with_features=False)
    return scorer.perceive(clip, clip.frames(), exact=True)


def flight(height: int, width: int, times: np.ndarray) -> Iterator[np.ndarray]:
    """Frames from above a textured plane, moving forward and weaving."""
    random = np.random.default_rng(0)
    layers = [cv2.resize(random.random((side, side, 3), np.float32), (2048, 2048)) for side in (8, 32, 128, 512)]
    ground = (255 * np.average(layers, axis=0, weights=[4, 2, 1, 1])).astype(np.uint8)
    ground_from_image = np.array([[1, 0, -width / 2], [0, 0, height], [0, 1 / 700, height / 1400]])
    for time in times:
        moved = np.array([[1, 0, 90 * np.sin(time / 3)], [0, 1, 60 * time], [0, 0, 1]]) @ ground_from_image
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        yield cv2.warpPerspective(ground, moved, (width, height), None, flags, cv2.BORDER_REFLECT)
