"""The constants behind every score. A change to any of them, or to a formula, is a new version."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    version: int = 3
    least_likeness: float = 0.7  # correlation of frame 0's detail with the given frame's
    least_detail: float = 0.3  # of the recording's; a frame with less is blank
    least_continuity: float = 0.6  # of the recording's correlation along the flow; less is a cut
    most_drift: float = 0.35  # standard deviations by which colours may change along the flow; more is a dissolve
    most_jolt: float = 0.3  # metres, plus half its length, by which an odometry step may differ from its neighbours
    least_evidence: float = 0.25  # share of a score's frames that must be credited, or it is undefined
    near_enough: float = 0.5  # metres from its commanded place, within which no vehicle counts as left behind
    flat_share: float = 0.6  # an odometry step fails if a zoom leaves less than this share of its error
    most_turn: float = 10.0  # degrees by which alignment may turn a recovered path
    farthest: float = 35.0  # d_max, in metres
    depth_cap: float = 80.0  # the sky, and all beyond, is put here
    grid_width: int = 160  # CD and RE use every nth pixel, so that at most this many remain in a row
    fewest_queries: int = 500  # CD takes about this many of a cloud's points, and finds their nearest among all
    least_overlap: float = 0.005  # of one image's grid; frames and view pairs with less in common are not scored
    smallest_box: float = 0.003  # of the image
    deviation_kernel: tuple[float, float] = (0.4, 0.6)  # tau and kappa, in box diagonals
    depth_kernel: tuple[float, float] = (0.3, 0.4)  # tau and kappa, as relative errors
    least_coverage: float = 0.3  # rho
    hit_overlap: float = 0.1  # IoU
    confident: float = 0.5  # weaker detections can continue a track, but neither start one, mask pixels nor be a hit
    tracking_buffer: float = 0.6  # boxes are grown by this share for association: at 10 Hz they can jump clear
    motion_weight: float = 6.0  # of FDD's features of the flow, beside DINOv2's
    resamples: int = 2000


PROTOCOL = Protocol()
