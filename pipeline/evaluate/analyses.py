"""The paper's checks of its own metrics: sensitivity (figure 5) and agreement between evaluators (table 6)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from codrive.pipeline.clips.shards import Row, read_clip
from codrive.pipeline.clips.suites import BENCHMARK, case_rows
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import resumable
from codrive.pipeline.core.progress import say_table
from codrive.pipeline.core.seeds import digest, random_stream
from codrive.pipeline.evaluate.benchmark import evaluate, make_perceiver
from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.methods import EXACT, RECORDED
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.scores import values_of
from codrive.pipeline.evaluate.scoring import Scorer, score_scene
from codrive.pipeline.evaluate.targets import Targets, score_instances
from codrive.pipeline.evaluate.workspace import generated_methods
from codrive.pipeline.params.root import Params
from codrive.pipeline.runner.fingerprints import code_fingerprint
from codrive.pipeline.runner.units import WorkerPool, run_units

# Depth networks err by whole regions, so the main curves draw one factor for each depth map. Noise drawn for each
# pixel thickens the clouds, which brings nearest neighbours closer as often as not; it is shown too.
DEPTH_NOISES = (0.0, 0.1, 0.2, 0.3, 0.4)  # standard deviations, as shares of the depth
SHIFTS = (0.0, 1.0, 2.0, 4.0, 8.0, 12.0)  # metres to the target's right
AXES = {"cd": "depth noise", "re": "depth noise", "hit": "target moved (m)", "le": "target moved (m)"}


@dataclass
class Perturber:
    scorer: Scorer

    def __call__(self, row: Row, folder: Path) -> None:
        clip = read_clip(self.scorer.clips, row)
        assert clip.calibration is not None
        frames = clip.frames()
        results = []
        percepts = self.scorer.perceive(clip, frames)
        for per_pixel, noise in product((False, True), DEPTH_NOISES):
            random = random_stream("noise", clip.id)
            scores = CaseScores()
            noisy = {}
            for camera, percept in percepts.items():
                shape = percept.depth.shape if per_pixel else (len(percept.depth), 1, 1)
                depth = percept.depth * (1 + noise * random.standard_normal(shape, np.float32))
                noisy[camera] = replace(percept, depth=np.clip(depth, 1e-3, PROTOCOL.depth_cap))
            score_scene(scores, clip.calibration, noisy)
            suffix = "_per_pixel" if per_pixel else ""
            results.append((noise, {name + suffix: values for name, values in scores.observations.items()}))
        settings = self.scorer.perceiver.settings
        for shift in SHIFTS:
            scores = CaseScores()
            targets = Targets.of(replace(clip, actors=None), settings, shift)
            score_instances(scores, frames, clip.calibration, targets, percepts, settings.tracker)
            results.append((shift, scores.observations))
        (folder / "results.json").write_text(json.dumps(results))


def _perturber(clips: Path, params: Params) -> Perturber:
    return Perturber(Scorer(clips, {}, make_perceiver(params), with_features=False))


def sensitivity(clips: Path, params: Params, out: Path) -> None:
    if not (rows := {row["id"]: row for row in case_rows(clips) if row["posed"] and row["vehicles"] > 1}):
        raise UserError(f"{clips} has no clip with two vehicles.")
    key = digest(code_fingerprint("evaluate"), params.evaluate)
    pooled: dict[str, dict[float, list[float]]] = {}
    with resumable(out) as store:
        folders = run_units(
            "Perturbing cases", rows, partial(_perturber, clips.absolute(), params), store, key, WorkerPool()
        )
        for folder in folders.values():
            for level, observations in json.loads((folder / "results.json").read_text()):
                for metric, values in observations.items():
                    pooled.setdefault(metric, {}).setdefault(level, []).extend(values)
    curves = {
        metric: [
            {
                "level": level,
                "value": float((np.median if metric == "le" else np.mean)(values)) if values else None,
                "observations": len(values),
            }
            for level, values in levels.items()
        ]
        for metric, levels in pooled.items()
    }
    (out / "sensitivity.json").write_text(json.dumps(curves, indent=1))
    figure = Figure(figsize=(12, 3), layout="constrained")
    for place, (metric, label) in enumerate(AXES.items(), start=1):
        axes = figure.add_subplot(1, len(AXES), place, xlabel=label, title=metric.upper())
        for name, style in ((metric, "o-"), (f"{metric}_per_pixel", ".:")):
            if points := curves.get(name):
                axes.plot(*np.array([(point["level"], point["value"]) for point in points], float).T, style, label=name)
        axes.legend(frameon=False)
    figure.savefig(out / "sensitivity.png", dpi=120)


def rank_agreement(first: Sequence[float | None], second: Sequence[float | None]) -> float | None:
    pairs = np.array([pair for pair in zip(first, second, strict=True) if None not in pair]).reshape(-1, 2)
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    return round(float(spearmanr(*pairs.T).statistic), 3)


def agreement(params: Params, out: Path) -> None:
    """Scores the workspace's methods again with `params`' evaluators, and compares the two rankings."""
    if not layout.METRICS.exists():
        raise UserError("there are no scores to compare with. Run `dvc repro` first.")
    before = json.loads(layout.METRICS.read_text())
    with resumable(out) as store:
        generated = generated_methods(BENCHMARK)
        code = code_fingerprint("evaluate")
        after = values_of(evaluate(BENCHMARK.clips, BENCHMARK.rows(), generated, params, out, store, code))
    methods = [method for method in after if method not in (RECORDED, EXACT)]
    results = {}
    for metric in ("ade", "dtw", *AXES):
        scores = [[values[method][metric] for method in methods] for values in (before, after)]
        ranks = [_rank(dict(zip(methods, column, strict=True)), higher=metric == "hit") for column in scores]
        results[metric] = {
            "spearman": rank_agreement(*scores),
            "codrive_rank_before": ranks[0],
            "codrive_rank_after": ranks[1],
            "before": {method: before[method][metric] for method in after},
            "after": {method: after[method][metric] for method in after},
        }
    (out / "agreement.json").write_text(json.dumps({"methods": methods, "metrics": results}, indent=1))
    say_table({metric: {"spearman": cast(float | None, result["spearman"])} for metric, result in results.items()})


def _rank(scores: dict[str, float | None], higher: bool) -> float | None:
    if (own := scores["codrive"]) is None:
        return None
    return 1 + sum(other > own if higher else other < own for other in scores.values() if other is not None)
