"""A shard of clips to a shard of latents."""

from pathlib import Path
from typing import Any

from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, stream_clips, write_indexed_shard
from codrive.pipeline.model_io.latents import EncodedClip, Excerpt, member_of
from codrive.pipeline.model_io.loading import load_pipeline
from codrive.pipeline.params.data import Size


class Encoder:
    def __init__(self, encoders: Path, clips: Path, sizes: tuple[Size, ...], device: str) -> None:
        self.pipeline = load_pipeline(encoders, device, beside_denoiser=False)
        self.clips = clips
        self.sizes = sizes

    def __call__(self, rows: list[Row], folder: Path) -> None:
        write_indexed_shard(
            folder,
            Path(rows[0]["shard"]).stem,
            ((row, self.encode(row, clip)) for row, clip in zip(rows, stream_clips(self.clips, rows), strict=True)),
        )

    def encode(self, row: Row, clip: Clip) -> dict[str, Any]:
        whole = (range(row["vehicles"]), range(row["views"]), range(row["frames"]))
        prompt = self.pipeline.encode_text(row["description"])
        sample = {"__key__": row["id"]}
        for size in [(size.height, size.width) for size in self.sizes] or [(row["height"], row["width"])]:
            excerpt = Excerpt.of(clip, row["description"], *whole, *size)
            sample[member_of(*size)] = EncodedClip.encode(excerpt, self.pipeline, prompt).to_bytes()
        return sample
