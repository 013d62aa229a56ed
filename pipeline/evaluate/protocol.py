"""The constants behind every score. A change to any of them, or to a formula, is a new version."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    version: int = 2
    farthest: float = 35.0  # d_max, in metres
    depth_cap: float = 80.0  # the sky, and all beyond, is put here
    grid_width: int = 160  # CD and RE use every nth pixel, so that at most this many remain in a row
    fewest_queries: int = 2000  # CD takes about this many of a cloud's points, and finds their nearest among all
    least_overlap: float = 0.005  # of one image's grid; frames and view pairs with less in common are not scored
    car_size: tuple[float, float, float] = (4.6, 1.9, 1.6)
    smallest_box: float = 0.003  # of the image
    deviation_kernel: tuple[float, float] = (0.4, 0.6)  # tau and kappa, in box diagonals
    depth_kernel: tuple[float, float] = (0.3, 0.4)  # tau and kappa, as relative errors
    least_coverage: float = 0.3  # rho
    hit_overlap: float = 0.1  # IoU
    confident: float = 0.5  # weaker detections can continue a track, but neither start one, mask pixels nor be a hit
    tracking_buffer: float = 0.6  # boxes are grown by this share for association: at 10 Hz they can jump clear
    resamples: int = 2000


PROTOCOL = Protocol()
