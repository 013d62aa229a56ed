"""A shard of clips to a shard of latents."""

from pathlib import Path

from codrive.models.cameras import Cameras
from codrive.models.encoders import to_pixels
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import Row, read_clip, write_indexed_shard
from codrive.pipeline.devices import load_pipeline
from codrive.pipeline.latents import EncodedClip, clip_cameras


class Encoder:
    def __init__(self, encoders: Path, clips: Path, device: str) -> None:
        self.pipeline, self.clips = load_pipeline(encoders, device), clips

    def __call__(self, rows: list[Row], folder: Path) -> None:
        samples = (
            (row, self.encode(read_clip(self.clips, row), row["description"]).to_sample(row["id"])) for row in rows
        )
        write_indexed_shard(folder, Path(rows[0]["shard"]).stem, samples)

    def encode(self, clip: Clip, description: str) -> EncodedClip:
        pixels = to_pixels(clip.frames(), self.pipeline.device)
        conditions = self.pipeline.conditions(
            pixels[:, :, :, :1], clip_cameras(clip) if clip.calibration else None, description
        )
        cameras, reprojected = conditions.cameras, conditions.reprojected
        return EncodedClip(
            latents=self.pipeline.encode_video(pixels).half(),
            text=conditions.text[0].half(),
            world_from_camera=cameras.world_from_camera[0] if isinstance(cameras, Cameras) else None,
            intrinsics=cameras.intrinsics[0] if isinstance(cameras, Cameras) else None,
            reprojected=None if reprojected is None else reprojected[0].half(),
        )
