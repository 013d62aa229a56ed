"""What a checkpoint needs to run."""

from codrive.models.cameras import Cameras
from codrive.models.codec import PatchCodec
from codrive.models.pipeline import CoDrivePipeline
from codrive.models.transformer import CoDriveTransformer

__all__ = ["Cameras", "CoDrivePipeline", "CoDriveTransformer", "PatchCodec"]
