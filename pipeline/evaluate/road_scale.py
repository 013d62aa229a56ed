"""The scale of a camera's path, from how fast the road passes below it.

Only the strip that the camera later drives over is known to lie at its height below. In a turn, a raised pavement lies
straight ahead, and a kerb of 15 cm makes the drive a tenth too long.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.projection import in_image, project, rigid
from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.evaluate.odometry import poses_after

type Steps = Float[np.ndarray, "step 4 4"]
# Metres. The strip begins at the image's lower edge.
STRIP_HALF_WIDTH = 1.0
STRIP_LENGTH = 4.0
BASELINE = 1.5  # at most, between two compared frames that are not neighbours
FEWEST_POINTS = 100  # of the strip's 1,500 must be in view
COARSE_FACTORS = np.geomspace(0.03, 8, 140)
FINE_FACTORS = np.geomspace(0.8, 1.25, 46)
STEADINESS = 20.0  # correlation given up for a change of the scale by a factor of e
DRIFT_FRAMES = 20  # over about this many, the finer correction holds
BEYOND_THE_END = 60  # steps by which the path is continued


def to_scale(steps: Steps, video: RgbVideo, intrinsics: np.ndarray, camera_height: float) -> Steps | None:
    """The steps in metres, or None if the road is never in view."""
    if steps[:, 2, 3].sum() > 0:  # reversing, the camera looks at the road that it has come along
        undone = to_scale(np.linalg.inv(steps[::-1]), video[::-1], intrinsics, camera_height)
        return None if undone is None else np.linalg.inv(undone[::-1])
    road = RoadEdges([_edges(frame) for frame in video], intrinsics, camera_height)
    fits = road.fits(steps, COARSE_FACTORS, baseline=0)
    if not fits.any():
        return None
    steps = _scaled(steps, COARSE_FACTORS[_steadiest(fits)])
    fits = gaussian_filter1d(road.fits(steps, FINE_FACTORS, BASELINE), DRIFT_FRAMES, axis=0, mode="constant")
    return _scaled(steps, np.where(fits.any(axis=1), FINE_FACTORS[fits.argmax(axis=1)], 1))


def _scaled(steps: Steps, factors: Float[np.ndarray, " step"]) -> Steps:
    return rigid(steps[:, :3, :3], factors[:, None] * steps[:, :3, 3])


def _edges(frame: np.ndarray) -> np.ndarray:
    """Lane lines look the same after any step; only edges across the road tell how far it went."""
    grey = cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1)
    return np.tanh(cv2.Sobel(grey, -1, 0, 1) / 20)  # so that one sharp shadow does not outvote the asphalt


@dataclass(frozen=True)
class RoadEdges:
    edges: list[np.ndarray]  # of each frame
    intrinsics: Float[np.ndarray, "3 3"]
    camera_height: float

    def fits(self, steps: Steps, factors: np.ndarray, baseline: float) -> Float[np.ndarray, "step factor"]:
        """How well the strip before each later frame matches an earlier frame, if the way between is scaled."""
        poses = poses_after([*steps, *_continuation(steps)])
        travelled = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0, prepend=0), axis=1).cumsum()
        fits = np.zeros((len(steps), len(factors)))
        for frame in 1 + np.flatnonzero(steps[:, :3, 3].any(axis=1)):
            relative = np.linalg.inv(poses[frame]) @ poses
            strip = self._strip(relative, travelled - travelled[frame])
            earlier = min(frame - 1, np.searchsorted(travelled, travelled[frame] - baseline))
            fits[frame - 1] = self._correlations(strip, frame, earlier, relative[earlier], factors)
        return fits

    def _strip(self, poses: np.ndarray, ahead: Float[np.ndarray, " time"]) -> Float[np.ndarray, "point 3"]:
        """Points on the road below the poses that are `ahead` by so many metres, about evenly spread in the image."""
        rows_below_horizon = max(len(self.edges[0]) - self.intrinsics[1, 2], 1)
        nearest = self.camera_height * self.intrinsics[1, 1] / rows_below_horizon
        distances = 1 / np.linspace(1 / (0.85 * nearest), 1 / (nearest + STRIP_LENGTH), 50)
        middles, rights = (
            np.column_stack([np.interp(distances, ahead, axis) for axis in vectors.T])[:, None]
            for vectors in (poses[:, :3, 3] + self.camera_height * poses[:, :3, 1], poses[:, :3, 0])
        )
        across = np.linspace(-STRIP_HALF_WIDTH, STRIP_HALF_WIDTH, 30)[:, None]
        return np.reshape(middles + across * rights, (-1, 3))

    def _correlations(
        self, strip: np.ndarray, frame: int, earlier: int, frame_from_earlier: np.ndarray, factors: np.ndarray
    ) -> Float[np.ndarray, " factor"]:
        pixels, depths = project(strip, self.intrinsics, np.eye(4))
        height, width = self.edges[frame].shape
        seen = in_image(pixels, depths, height, width, np.inf)
        if seen.sum() < FEWEST_POINTS:
            return np.zeros(len(factors))
        from_earlier = strip[seen] - factors[:, None, None] * frame_from_earlier[:3, 3]
        there, _ = project(from_earlier, self.intrinsics, rigid(frame_from_earlier[:3, :3]))
        (patch,) = self._normalised(frame, pixels[None, seen])
        return np.asarray(self._normalised(earlier, there) @ patch * np.sqrt(seen.mean()))

    def _normalised(self, frame: int, pixels: Float[np.ndarray, "row point 2"]) -> Float[np.ndarray, "row point"]:
        x, y = cv2.split((pixels - 0.5).astype(np.float32))
        values = cv2.remap(self.edges[frame], x, y, cv2.INTER_LINEAR)
        values = values - values.mean(axis=1, keepdims=True)
        return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6))


def _continuation(steps: Steps) -> Steps:
    """Beyond the video's end the path straightens out, at the camera's usual pitch to the road."""
    moving = steps[steps[:, :3, 3].any(axis=1)]
    lengths = np.linalg.norm(moving[:, :3, 3], axis=1)
    tilt = np.median(moving[:, 1, 3] / lengths)
    yaw = Rotation.from_matrix(moving[-3:, :3, :3]).as_rotvec()[:, 1].mean()
    turns = Rotation.from_rotvec(np.outer(yaw * 0.95 ** np.arange(BEYOND_THE_END), [0, 1, 0]))
    return rigid(turns.as_matrix(), max(lengths[-1], 0.3) * np.array([0, tilt, -1]))


def _steadiest(fits: Float[np.ndarray, "step factor"]) -> list[int]:
    """The factors with the best total fit, less a price for each change (Viterbi)."""
    price = STEADINESS * np.abs(np.log(COARSE_FACTORS[:, None] / COARSE_FACTORS))
    total = np.zeros(len(COARSE_FACTORS))
    origins = []
    for fit in fits:
        origins.append((total - price).argmax(axis=1))
        total = (total - price).max(axis=1) + fit
    chosen = [int(total.argmax())]
    for origin in reversed(origins[1:]):
        chosen.append(origin[chosen[-1]])
    return chosen[::-1]
