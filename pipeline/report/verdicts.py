"""The scores in words: what each one asks, and where the model stands between the frozen frame and the recording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

type Cells = Mapping[str, Mapping[str, Mapping[str, Any]]]  # by method and metric


@dataclass(frozen=True)
class PlainQuestion:
    text: str
    subject: str  # for the sentence at the top of the page


@dataclass(frozen=True)
class MetricText:
    title: str
    meaning: str
    unit: str = ""
    higher_is_better: bool = False
    question: PlainQuestion | None = None  # for those that are answered in words
    is_frechet: bool = False  # then the recording's own score is 0


def _frechet(title: str, features: str, question: PlainQuestion | None = None) -> MetricText:
    meaning = f"Fréchet distance between all generated and all recorded videos, in {features}."
    return MetricText(title, meaning, question=question, is_frechet=True)


LOOKS = PlainQuestion("Does it move and look like a drive?", "moving like a drive")
METRICS = {
    "ade": MetricText(
        "ADE",
        "Average displacement error: how far the path that odometry recovers from the video is from the commanded one.",
        "m",
        question=PlainQuestion("Does it drive the commanded path?", "following the path"),
    ),
    "dtw": MetricText("DTW", "Dynamic time warping: the same distances summed, after allowing for a different pace."),
    "cd": MetricText(
        "CD",
        "Chamfer distance: how far apart two vehicles' videos put the buildings and the road that both see.",
        "m",
        question=PlainQuestion("Do the vehicles see the same street?", "agreeing on the street"),
    ),
    "re": MetricText("RE", "Reprojection error: by what share two vehicles' depths of the same point differ."),
    "hit": MetricText(
        "Hit",
        "Soft hit rate: whether a detector tracks each other camera vehicle where its poses put it, from 0 to 1.",
        higher_is_better=True,
        question=PlainQuestion("Do the vehicles see each other?", "showing the other vehicle"),
    ),
    "le": MetricText("LE", "Localisation error: the median distance of that detection from the vehicle's centre.", "m"),
    "actor_hit": MetricText(
        "Actor Hit",
        "Hit for the cars, cyclists and pedestrians that have no cameras.",
        higher_is_better=True,
        question=PlainQuestion("Is the other traffic in its place?", "placing the traffic"),
    ),
    "actor_le": MetricText("Actor LE", "LE for those actors.", "m"),
    "psnr": MetricText(
        "PSNR", "How close the pixels are to the recording's, without frame 0. Blur raises it.", "dB", True
    ),
    "fdd": _frechet("FDD", "DINOv2's features and the optical flow, which weighs more. It is not FVD", LOOKS),
    "fvd": _frechet("FVD", "I3D's features", LOOKS),
    "fid": _frechet("FID", "Inception's features of single frames"),
    "fdd_image": _frechet("Image FDD", "DINOv2's features of single frames"),
}
METHODS = {
    "codrive": "the trained model",
    "before": "the model before fine-tuning",
    "reprojection": "the first frames moved by their depth, with no generator",
    "frozen": "the first frames repeated",
    "recorded": "the recording",
    "exact": "the recording, with the simulator's depth and boxes",
}
# The least share of the way from `frozen` to `recorded` for each wording.
STANDINGS = {
    0.9: "about as good as the recording",
    0.6: "nearer to the recording than to a frozen frame",
    0.4: "halfway between a frozen frame and the recording",
    0.1: "nearer to a frozen frame than to the recording",
    -0.1: "no better than a frozen frame",
}


@dataclass(frozen=True)
class Verdict:
    metric: MetricText
    words: str
    value: float | None
    frozen: float | None
    recorded: float | None
    share: float | None = None  # of the way from frozen to recorded


def verdicts(cells: Cells) -> list[Verdict]:
    """One for each question that these cases can ask."""
    asked = [name for name, text in METRICS.items() if text.question and name in cells["codrive"]]
    return [_verdict(cells, name) for name in asked if cells["frozen"][name]["cases"]]


def headline(answers: Sequence[Verdict]) -> dict[str, list[str]]:
    """The subjects under each wording, from the best to the worst."""
    subjects: dict[str, list[str]] = {}
    for answer in sorted(answers, key=lambda answer: -(answer.share or 0)):
        if answer.share is not None and answer.metric.question:
            subjects.setdefault(answer.words, []).append(answer.metric.question.subject)
    return subjects


def _verdict(cells: Cells, name: str) -> Verdict:
    text = METRICS[name]
    own = cells["codrive"][name]
    frozen = cells["frozen"][name]
    best = 0.0 if text.is_frechet else cells["recorded"][name]["value"]
    values = own["value"], frozen["value"], best
    if own["value"] is None:
        return Verdict(text, f"undefined, because {own['reason']}", *values)
    if best is None or not _is_clearly_worse(frozen, best, text.higher_is_better):
        return Verdict(text, "cannot tell: the recording scores no clearly better than frozen", *values)
    share = (own["value"] - frozen["value"]) / (best - frozen["value"])
    words = next((words for least, words in STANDINGS.items() if share >= least), "worse than a frozen frame")
    return Verdict(text, words, *values, share)


def _is_clearly_worse(frozen: Mapping[str, Any], best: float, higher_is_better: bool) -> bool:
    if frozen["value"] is None:
        return False
    plausible = frozen.get("interval") or [frozen["value"]]
    return bool(max(plausible) < best if higher_is_better else min(plausible) > best)
