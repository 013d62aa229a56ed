"""The cases that the report's player shows: which they are, their videos, and what is drawn on them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np
import pyarrow.parquet as pq
from jaxtyping import UInt8

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.clips.suites import Suite
from codrive.pipeline.clips.video import encode_video
from codrive.pipeline.core import layout
from codrive.pipeline.report.verdicts import METRICS

type RigFrames = UInt8[np.ndarray, "vehicle view time height width 3"]
FIRST_CASES = 4  # of each suite, whatever their scores
WORST_BY = ("ade", "hit", "psnr")
TILE_WIDTHS = (160, 480)  # pixels; small views are enlarged so that the second encoding does not mar them
WIDEST = 3840  # pixels of a video with all views side by side


@dataclass
class Showcase:
    suite: Suite
    methods: Sequence[str]
    assets: Path

    def cases(self) -> list[dict[str, Any]]:
        """Write the videos of the first cases and of the model's worst ones, and return what the player needs."""
        rows = {row["id"]: row for row in self.suite.rows()}
        worst = self._worst()
        shown = dict.fromkeys([*list(rows)[:FIRST_CASES], *worst])
        return [self._case(read_clip(self.suite.clips, rows[name]), worst.get(name)) for name in shown]

    @cached_property
    def _records(self) -> dict[tuple[str, str], dict[str, Any]]:
        records = pq.read_table(self.suite.scores / "cases.parquet").to_pylist()
        return {(record["method"], record["case"]): record for record in records}

    @cached_property
    def _drawings(self) -> dict[str, Any]:
        return dict(json.loads((self.suite.scores / "drawings.json").read_text()))

    def _scores(self, method: str, case: str) -> dict[str, float]:
        record = self._records[method, case]
        return {metric: fmean(record[metric]) for metric in (*WORST_BY, "actor_hit") if record.get(metric)}

    def _worst(self) -> dict[str, str]:
        """For each of a few metrics, the model's worst case, with the words for that."""
        scores = {case: self._scores(method, case) for method, case in self._records if method == "codrive"}
        found: dict[str, list[str]] = {}
        for metric in WORST_BY:
            text = METRICS[metric]
            if values := {case: own[metric] for case, own in scores.items() if metric in own}:
                case = (min if text.higher_is_better else max)(values, key=values.__getitem__)
                found.setdefault(case, []).append(f"{text.title} {values[case]:.2f} {text.unit}".strip())
        return {case: " and ".join(words) for case, words in found.items()}

    def _case(self, clip: Clip, worst: str | None) -> dict[str, Any]:
        recorded = clip.frames()
        videos = {method: self._frames(method, clip, recorded) for method in self.methods}
        name = f"{self.suite.name}-{clip.id}"
        (self.assets / f"{name}.mp4").write_bytes(encode_video(tiled(list(videos.values())), crf=16))
        last_ahead = np.s_[:, clip.meta.front, None, -1:]
        (still,) = tiled([videos["codrive"][last_ahead], recorded[last_ahead]])
        (self.assets / f"{name}.jpg").write_bytes(cv2.imencode(".jpg", still[..., ::-1])[1].tobytes())
        meta = clip.meta
        return {
            "name": name,
            "id": clip.id,
            "suite": self.suite.name,
            "worst": worst,
            "about": ". ".join(filter(None, [(meta.details.get("interaction") or "").capitalize(), meta.description])),
            **meta.model_dump(include={"vehicles", "views", "frames", "height", "width", "rate"}),
            "front": meta.front,
            "starts": _starts(clip),
            "methods": [
                {"name": method, "scores": self._scores(method, clip.id)} | self._drawings[f"{method} {clip.id}"]
                for method in self.methods
            ],
        }

    def _frames(self, method: str, clip: Clip, recorded: RigFrames) -> RigFrames:
        if method == "recorded":
            return recorded
        if method == "frozen":
            return np.broadcast_to(recorded[:, :, :1], recorded.shape)
        folder = next(root / method for root in (self.suite.generated, layout.BASELINES) if (root / method).exists())
        (row,) = (row for row in read_manifest(folder).to_pylist() if row["id"] == clip.id)
        return read_clip(folder, row).frames()


def _starts(clip: Clip) -> list[Mapping[str, float]]:
    """Where each vehicle's front camera starts, from the first one's, and where it looks."""
    if clip.calibration is None:
        return []
    cameras = clip.calibration.world_from_camera[0, :, clip.meta.front]
    places = (cameras[:, :2, 3] - cameras[0, :2, 3]).round(3).tolist()
    yaws = np.arctan2(cameras[:, 1, 2], cameras[:, 0, 2]).round(4).tolist()
    return [{"x": x, "y": y, "yaw": yaw} for (x, y), yaw in zip(places, yaws, strict=True)]


def tiled(videos: Sequence[RigFrames]) -> list[np.ndarray]:
    """Frames with a row for each video, and a column for each camera."""
    vehicles, views, times, height, width, _ = videos[0].shape
    across = min(int(np.clip(width, *TILE_WIDTHS)), WIDEST // (vehicles * views)) // 2 * 2
    size = across, 2 * max(1, round(across * height / width / 2))
    method = cv2.INTER_CUBIC if width < across else cv2.INTER_AREA

    def row(video: RigFrames, time: int) -> np.ndarray:
        return np.hstack([cv2.resize(image, size, interpolation=method) for rig in video[:, :, time] for image in rig])

    return [np.vstack([row(video, time) for video in videos]) for time in range(times)]
