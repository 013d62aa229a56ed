import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codrive.pipeline.evaluate.psnr import BLURS, best_blur_psnr, frozen, psnr


def test_a_constant_error_by_hand_and_frame_0_is_left_out():
    recorded = np.zeros((2, 3, 5, 4, 4, 3), np.uint8)
    video = recorded + 51
    video[:, :, 0] = 255
    assert psnr(video, recorded) == pytest.approx(20 * np.log10(5))


@given(st.integers(0, 10**6))
def test_the_best_blur_is_the_best_of_all_tried_one_by_one(seed):
    recorded = np.random.default_rng(seed).integers(0, 256, (1, 2, 3, 8, 12, 3), np.uint8)
    firsts = recorded[0, :, 0].astype(np.float32)
    blurred = [
        np.array([cv2.GaussianBlur(first, (0, 0), 12 * blur) for first in firsts])[None, :, None] for blur in BLURS
    ]
    best = max(psnr(np.broadcast_to(still, recorded.shape), recorded) for still in blurred)
    assert best_blur_psnr(recorded) == pytest.approx(best, abs=1e-3)
    assert best > psnr(frozen(recorded), recorded)
