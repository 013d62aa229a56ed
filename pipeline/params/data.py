"""Parameters of clips, real sources, captions and encoders."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from codrive.pipeline.params.base import Count, Group, Positive

MAX_SIDE = 8192
MAX_FRAMES = 1001


def _causal_length(frames: int) -> int:
    if frames % 4 != 1:
        below = frames - (frames - 1) % 4
        raise ValueError(f"the codec needs 4k+1 frames, such as {below} or {below + 4}")
    return frames


Length = Annotated[int, Field(ge=1, le=MAX_FRAMES), AfterValidator(_causal_length)]


class ClipSize(Group):
    frames: Length
    height: Annotated[int, Field(ge=16, le=MAX_SIDE, multiple_of=2)]
    width: Annotated[int, Field(ge=16, le=MAX_SIDE, multiple_of=2)]
    crf: Annotated[int, Field(ge=1, le=51)]


class Source(Group):
    kind: Literal["video"] = "video"
    root: Annotated[Path, AfterValidator(Path.expanduser)]
    stride: Count | None = None  # frames between the starts of clips; by default they do not overlap
    image_rate: Positive = 10.0  # of image folders that have no times.txt


class Caption(Group):
    model: str
    prompt: Annotated[str, Field(min_length=1)]
    frames: Count
    max_tokens: Count


class Encoders(Group):
    codec_patch: Count
    codec_channels: Count
    fit_clips: Count
    latent_scale: Positive
    depth_steps: Count
    depth_channels: Count
    text_model: str
    text_tokens: Count
