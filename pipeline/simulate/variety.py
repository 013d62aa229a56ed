"""What differs between real cameras, drawn anew for each case of a varied town."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.params.simulation import Rig

FIELDS_OF_VIEW = (45.0, 100.0)
LUMA = np.array([0.3, 0.59, 0.11])


def varied_rig(rig: Rig, random: np.random.Generator) -> Rig:
    """The same cameras, with other lenses and mounted a little elsewhere."""
    field_of_view = float(np.exp(random.uniform(*np.log(FIELDS_OF_VIEW))))
    pitch = random.uniform(-3, 5)
    ahead = random.uniform(0, 1.5)
    height_factor = random.uniform(0.78, 1.28)
    if rig.cameras:
        zoom = random.uniform(0.8, 1.25)
        cameras = {}
        for name, camera in rig.cameras.items():
            forward, left, up = camera.position
            cameras[name] = camera.model_copy(
                update={
                    "field_of_view": min(camera.field_of_view * zoom, 150),
                    "pitch": camera.pitch + pitch,
                    "position": (forward, left, up * height_factor),
                }
            )
        return rig.model_copy(update={"cameras": cameras})
    return rig.model_copy(
        update={
            "field_of_view": field_of_view,
            "side_yaw": rig.side_yaw * field_of_view / rig.field_of_view,  # so that neighbouring views still overlap
            "pitch": rig.pitch + pitch,
            "ahead": rig.ahead + ahead,
            "height": rig.height * height_factor,
        }
    )


@dataclass(frozen=True)
class ToneResponse:
    """A camera's exposure, white balance, saturation and contrast."""

    gains: Float[np.ndarray, " rgb"]
    saturation: float
    contrast: float  # the slope of the tone curve at middle grey

    @classmethod
    def drawn(cls, frames: UInt8[np.ndarray, "*shape width 3"], random: np.random.Generator) -> ToneResponse:
        """With an exposure that a camera might choose for these frames."""
        exposure = 255 * random.uniform(0.36, 0.56) / max(frames[..., ::8, :].mean(), 1)
        return cls(exposure * np.exp(random.normal(0, 0.035, 3)), random.uniform(0.45, 1.15), random.uniform(0.9, 1.7))

    def __call__(self, frames: UInt8[np.ndarray, "*shape width 3"]) -> UInt8[np.ndarray, "*shape width 3"]:
        mixing = self.gains[:, None] * (self.saturation * np.eye(3) + (1 - self.saturation) * LUMA)
        level = np.linspace(0, 1, 256)
        curve = level**self.contrast / (level**self.contrast + (1 - level) ** self.contrast)
        rows = cv2.transform(frames.reshape(-1, *frames.shape[-2:]), mixing)
        return np.asarray(cv2.LUT(rows, np.round(255 * curve).astype(np.uint8))).reshape(frames.shape)
