"""Parameters of clips, real sources, captions and encoders."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from codrive.models.sizes import TIME_STRIDE, whole_frames
from codrive.pipeline.params.base import NAME_OR_PATH, Count, Group, LocalPath, NonNegative, Positive, Share, neutral

MAX_SIDE = 8192
MAX_FRAMES = 1001
Kind = Literal["video", "logs", "nuscenes", "waymo", "pandaset", "opendv", "covla", "openmars", "clips"]
KINDS: tuple[str, ...] = get_args(Kind)
Split = Literal["train", "val", "test"]
Views = Literal["front", "all"]


def _causal_length(frames: int) -> int:
    if (below := whole_frames(frames)) != frames:
        raise ValueError(f"the codec needs {TIME_STRIDE}k+1 frames, such as {below} or {below + TIME_STRIDE}")
    return frames


Length = Annotated[int, Field(ge=1, le=MAX_FRAMES), AfterValidator(_causal_length)]


class ClipSize(Group):
    frames: Length
    height: Annotated[int, Field(ge=16, le=MAX_SIDE, multiple_of=2)]
    width: Annotated[int, Field(ge=16, le=MAX_SIDE, multiple_of=2)]
    crf: Annotated[int, Field(ge=1, le=51)]


class Source(Group):
    kind: Kind = "video"  # a source that is named after a kind is of that kind
    root: LocalPath
    stride: Count | None = None  # frames between the starts of clips; by default they do not overlap
    min_frames: Length = 61  # a stretch too short for clips.frames still gives a clip, down to this length
    splits: tuple[Split, ...] = ("train", "val", "test")
    val_share: Share = 0.05  # of the scenes, where a dataset has no splits of its own
    max_bad_share: Share = 0.25
    image_rate: Positive | None = None  # of images (by default 10) and raw streams that give no times of their own
    views: Views = neutral("front")  # left, center and right, or center alone; or all of the dataset's cameras
    use_as: Split | None = neutral(None)  # the split of every scene, whatever the dataset says
    held_out_end: Annotated[float, Field(ge=0, lt=1)] = neutral(0.0)  # share of each training recording that is `test`
    held_out_gap: NonNegative = neutral(3.0)  # seconds before that end, which are not used
    mini: bool = False  # only OpenDV's small subset


class Caption(Group):
    backend: Literal["local", "vllm", "none"]
    file: LocalPath | None = neutral(None)
    model: Annotated[str, NAME_OR_PATH]
    prompt: Annotated[str, Field(min_length=1)]
    frames: Count
    max_tokens: Count
    max_failed_share: Share


class Vllm(Group):
    urls: tuple[Annotated[str, Field(pattern=r"^https?://[^@\s]+$")], ...]
    environment: LocalPath
    arguments: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...]
    gpus_per_server: Count
    first_port: Annotated[int, Field(ge=1024, le=60000)]
    requests: Count
    timeout: Positive
    startup_timeout: Positive


class Size(Group):
    height: Annotated[int, Field(ge=16, le=MAX_SIDE)]
    width: Annotated[int, Field(ge=16, le=MAX_SIDE)]


class Cache(Group):
    clips: Literal["all", "posed", "none"]
    sizes: tuple[Size, ...]


class Encoders(Group):
    codec: Literal["linear", "pixels"] = "linear"
    codec_patch: Count
    codec_channels: Count
    fit_clips: Count
    latent_scale: Positive
    depth_model: Annotated[str | None, NAME_OR_PATH] = None
    depth_steps: Count
    depth_channels: Count
    text_model: Annotated[str, NAME_OR_PATH]
    text_tokens: Count
