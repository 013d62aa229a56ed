"""PSNR over all views of a case. Frame 0 is given to every method, so it is left out."""

import cv2
import numpy as np
from jaxtyping import UInt8

type RigVideos = UInt8[np.ndarray, "vehicle view time height width 3"]
BLURS = np.geomspace(0.003, 0.3, 21)  # standard deviations, in image widths
CEILING = 100.0  # dB, for identical videos


def _decibels(mean_square: float) -> float:
    return CEILING if mean_square == 0 else float(10 * np.log10(255**2 / mean_square))


def _mean_squares(video: RigVideos, recorded: RigVideos) -> np.ndarray:
    """Of each later frame, over all views."""
    errors = [
        np.square(video[view][1:].astype(np.float32) - recorded[view][1:]).mean(axis=(1, 2, 3))
        for view in np.ndindex(video.shape[:2])
    ]
    return np.asarray(np.mean(errors, axis=0))


def psnr(video: RigVideos, recorded: RigVideos) -> float:
    return _decibels(float(_mean_squares(video, recorded).mean()))


def psnr_by_frame(video: RigVideos, recorded: RigVideos) -> list[float]:
    return [_decibels(error) for error in _mean_squares(video, recorded)]


def frozen(recorded: RigVideos) -> RigVideos:
    return np.broadcast_to(recorded[:, :, :1], recorded.shape)


def best_blur_psnr(recorded: RigVideos) -> float:
    """The first frames repeated, under the Gaussian blur that suits this very case best."""
    errors = np.zeros(len(BLURS))
    for view in np.ndindex(recorded.shape[:2]):
        first = recorded[view][0].astype(np.float32)
        later = recorded[view][1:].astype(np.float32)
        # A still image's error is the later frames' variance plus its own distance from their mean.
        mean = later.mean(axis=0)
        blurred = (cv2.GaussianBlur(first, (0, 0), blur * first.shape[1]) for blur in BLURS)
        errors += later.var(axis=0).mean() + np.array([np.square(image - mean).mean() for image in blurred])
    return _decibels(errors.min() / (recorded.shape[0] * recorded.shape[1]))
