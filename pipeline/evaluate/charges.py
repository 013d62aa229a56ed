"""What a method is charged for the frames that it loses and the road users that it misses, so that neither pays.

The recording says what could have been scored, and the frozen first frames set the price.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from codrive.pipeline.evaluate.case_scores import CaseScores
from codrive.pipeline.evaluate.protocol import PROTOCOL
from codrive.pipeline.evaluate.summary import MEDIANS, METRICS

type Timeline = list[tuple[int, float]]
SCENE_METRICS = ("cd", "re")


def settled(
    own: CaseScores, frozen: CaseScores, recorded: CaseScores, frames: int
) -> tuple[dict[str, Any], dict[str, Timeline]]:
    """A method's columns in cases.parquet, and its scores frame by frame."""
    columns: dict[str, Any] = {metric: own.observations.get(metric, []) for metric in (*METRICS, "blurred_psnr")}
    timelines = dict(own.timelines)
    credits = np.ravel(own.credits or [[frames]])
    # Evidence is a pair: how much of a score rests on the method's own frames, and of how much.
    columns["frame_evidence"] = [int(credits.sum()), len(credits) * frames]
    steps = own.counts["steps"]
    columns["ade_evidence"] = columns["dtw_evidence"] = [steps - own.counts["failed_steps"], steps]
    for metric in SCENE_METRICS:
        timeline, evidence = _scene_timeline(metric, own, frozen, recorded, int(credits.min()))
        timelines[metric] = timeline
        columns[metric] = [fmean(value for _, value in timeline)] if timeline else []
        columns[f"{metric}_evidence"] = evidence
    for metric in MEDIANS:
        places = own.hit_places.get(metric, [])
        missed = set(recorded.hit_places.get(metric, [])) - set(places)
        columns[f"{metric}_at"] = places
        columns[f"{metric}_missed"] = len(missed)
        timelines[metric] = [*timelines.get(metric, []), *((int(place.split()[-1]), np.inf) for place in missed)]
    return columns, timelines


def by_frame(timeline: Iterable[tuple[int, float]]) -> dict[int, list[float]]:
    values = defaultdict(list)
    for time, value in timeline:
        values[time].append(value)
    return dict(values)


def _left_behind(own: CaseScores, frozen: CaseScores) -> set[int]:
    """The frames at which a generated video is hardly nearer to its commanded place than the first frame is.

    Noise or blur on a frozen frame draws both vehicles' depth toward the same average street, which is no agreement.
    """
    if not own.credits:
        return set()
    ours, still = (by_frame(scores.timelines.get("ade", [])) for scores in (own, frozen))
    return {
        time
        for time, errors in ours.items()
        if fmean(errors) > max(PROTOCOL.near_enough, (1 - PROTOCOL.least_evidence) * fmean(still[time]))
    }


def _scene_timeline(
    metric: str, own: CaseScores, frozen: CaseScores, recorded: CaseScores, credited: int
) -> tuple[Timeline, list[int]]:
    """The recording's frames. Where the method's is lost, left behind or has no value, it gets the worst known."""
    left_behind = _left_behind(own, frozen)
    ours, still, true = (by_frame(scores.timelines.get(metric, [])) for scores in (own, frozen, recorded))
    worst_still = [max(map(fmean, still.values()))] if still else []
    timeline: Timeline = []
    earned = 0
    for time, true_values in true.items():
        values = ours.get(time, [])
        counts = bool(values) and time < credited
        earned += counts
        if not counts or time in left_behind:
            known = values, still.get(time, worst_still), true_values
            values = [max(fmean(each) for each in known if each)] * len(true_values)
        timeline += [(time, value) for value in values]
    return timeline, [earned, len(true)]
