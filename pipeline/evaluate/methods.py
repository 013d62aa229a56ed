"""Where each row of the table gets its videos, brought to the cases' size and rate."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np

from codrive.pipeline.clips.cropping import Crop, upright_size
from codrive.pipeline.clips.footage import VIDEOS, Video, first_picture
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import MANIFEST, Row, read_clip, read_manifest
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_hash
from codrive.pipeline.evaluate.psnr import RigVideos, frozen

MOST_STRETCH = 1.15  # generators round sizes to their own grids; beyond this a video was cropped or padded
RECORDED = "recorded"
EXACT = "exact"
FROZEN = "frozen"


@dataclass(frozen=True)
class Method:
    name: str
    folder: Path | None = None  # a set of clips, or ID/a_left.mp4 and so on
    cameras: bool | None = None  # whether the generator was given them, if that is known

    @cached_property
    def _rows(self) -> dict[str, Row] | None:
        if self.folder and (self.folder / MANIFEST).exists():
            return {row["id"]: row for row in read_manifest(self.folder).to_pylist()}
        return None

    def stamp(self, clip_id: str, cameras: list[str]) -> str:
        """Identifies this method's videos of a case. It raises if any is missing."""
        if self.folder is None:
            return ""
        if self._rows is None:
            return " ".join(file_hash(self._file(clip_id, camera)) for camera in cameras)
        if clip_id not in self._rows:
            raise UserError(f"{self.folder} has no clip {clip_id}.")
        return str(self._rows[clip_id]["shard_hash"])

    def frames(self, case: Clip, recorded: RigVideos) -> RigVideos:
        if self.folder is None:
            return frozen(recorded) if self.name == FROZEN else recorded
        if self._rows is None:
            videos = [self._read(self._file(case.id, camera), case) for camera in case.meta.cameras]
            return np.reshape(videos, recorded.shape)
        frames = read_clip(self.folder, self._rows[case.id]).frames()
        if frames.shape != recorded.shape:
            raise UserError(
                f"{case.id} in {self.folder} has the shape {frames.shape}, and the case has {recorded.shape}."
            )
        return frames

    def _file(self, clip_id: str, camera: str) -> Path:
        folder = Path(str(self.folder), clip_id)
        found = [
            path for path in sorted(folder.glob("*")) if path.stem.lower() == camera and path.suffix.lower() in VIDEOS
        ]
        if len(found) != 1:
            raise UserError(f"{folder / camera}.mp4 is {'there in several formats' if found else 'missing'}.")
        return found[0]

    @staticmethod
    def _read(path: Path, case: Clip) -> list[np.ndarray]:
        meta = case.meta
        frames = []
        try:
            video = Video(path)
            ticks = np.arange(meta.frames) / RATE
            times = video.times - video.times[0]
            last_interval = min(np.diff(times, prepend=0)[-1], 1 / RATE)
            if times[-1] + last_interval / 2 < ticks[-1] - 1e-6:
                raise UserError(f"{path} ends after {times[-1]:.1f} s, and the case lasts {ticks[-1]:.1f} s.")
            first = first_picture(video, [0])
            width, height = upright_size(first)
            aspect = width / height * video.pixel_aspect / (meta.width / meta.height)
            if not 1 / MOST_STRETCH < aspect < MOST_STRETCH:
                raise BadRecording(f"{width}x{height} is not the shape of {meta.width}x{meta.height}")
            whole = Crop(first, (width, height))
            for picture in video.read(np.searchsorted((times[:-1] + times[1:]) / 2 + 1e-9, ticks).tolist()):
                if isinstance(picture, BadRecording):
                    raise picture
                frames.append(cv2.resize(whole(picture), (meta.width, meta.height), interpolation=cv2.INTER_AREA))
        except (BadRecording, av.FFmpegError) as error:
            raise UserError(f"{path}: {error}") from error
        return frames


def generated_methods() -> list[Method]:
    folders = [
        path.parent for root in (layout.GENERATED, layout.BASELINES) for path in sorted(root.glob(f"*/{MANIFEST}"))
    ]
    return [
        Method(folder.name, folder.absolute(), json.loads((folder / layout.METHOD).read_text())["cameras"])
        for folder in folders
    ]
