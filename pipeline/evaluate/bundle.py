"""A camera's poses up to one scale, from corners that are followed over many frames (bundle adjustment)."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.projection import rays, rigid

type CameraPoses = Float[np.ndarray, "time 4 4"]  # world from camera
# For each iteration, the error at which a sighting counts half. It shrinks, so that what moves by itself is let go.
DEPTH_TOLERANCES = (50.0, 4.0)  # depths start from nothing, so at first the poses are held
TOLERANCES = (4.0, 2.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5)
SMOOTHNESS = 20.0  # pixels of error that a change of velocity by one unit a frame is worth
FIRST_INVERSE_DEPTH = 0.03


@dataclass(frozen=True)
class Sightings:
    """Each corner is anchored in the frame in which it was found. These are its sightings in later ones."""

    corners: Int[np.ndarray, " sighting"]
    anchor_frames: Int[np.ndarray, " sighting"]
    anchor_pixels: Float[np.ndarray, "sighting 2"]
    frames: Int[np.ndarray, " sighting"]
    pixels: Float[np.ndarray, "sighting 2"]


@dataclass(frozen=True)
class Linearised:
    """The errors of all sightings in pixels, x and y in turn, and their derivatives."""

    errors: Float[np.ndarray, " error"]
    by_pose: csr_array  # six columns for each frame: a shift, and a turn about the world's axes
    by_depth: csr_array  # a column for each corner's inverse depth

    def weights(self, tolerance: float) -> Float[np.ndarray, " error"]:
        """Of Cauchy's loss."""
        distances = np.linalg.norm(self.errors.reshape(-1, 2), axis=1)
        return np.repeat(1 / (1 + (distances / tolerance) ** 2), 2)


def adjusted(poses: CameraPoses, sightings: Sightings, intrinsics: np.ndarray) -> CameraPoses:
    """Gauss-Newton from rough `poses`, with the depths eliminated by Schur's complement. The first pose stays."""
    inverse_depths = np.full(sightings.corners.max() + 1, FIRST_INVERSE_DEPTH)
    for iteration, tolerance in enumerate((*DEPTH_TOLERANCES, *TOLERANCES)):
        system = _linearised(poses, inverse_depths, sightings, intrinsics)
        weights = system.weights(tolerance)
        depth_hessian = system.by_depth.power(2).T @ weights + 1  # damped, for corners without parallax
        depth_gradient = system.by_depth.T @ (weights * system.errors)
        if iteration >= len(DEPTH_TOLERANCES):
            weighted = system.by_pose.multiply(weights[:, None]).T.tocsr()
            mixed = weighted @ system.by_depth
            hessian = weighted @ system.by_pose - mixed.multiply(1 / depth_hessian) @ mixed.T
            gradient = weighted @ system.errors - mixed @ (depth_gradient / depth_hessian)
            update = _pose_update(hessian.toarray(), gradient, poses)
            turns = Rotation.from_rotvec(update[:, 3:]).as_matrix()
            poses = rigid(turns @ poses[:, :3, :3], poses[:, :3, 3] + update[:, :3])
            depth_gradient += mixed.T @ update.ravel()
        inverse_depths = np.clip(inverse_depths - depth_gradient / depth_hessian, 0, 1)
    return poses


def _linearised(
    poses: CameraPoses, inverse_depths: np.ndarray, sightings: Sightings, intrinsics: np.ndarray
) -> Linearised:
    anchors = poses[sightings.anchor_frames]
    cameras = poses[sightings.frames]
    nearness = inverse_depths[sightings.corners, None]
    # The way from the camera to the corner, times the corner's inverse depth, which keeps the sky finite.
    directions = np.matvec(anchors[:, :3, :3], rays(sightings.anchor_pixels, intrinsics))
    baselines = anchors[:, :3, 3] - cameras[:, :3, 3]
    in_world = directions + nearness * baselines
    camera_from_world = cameras[:, :3, :3].mT
    in_camera = np.matvec(camera_from_world, in_world)
    depths = np.maximum(in_camera[:, 2:], 0.1)
    predicted = in_camera[:, :2] / depths
    focal = intrinsics[0, 0]
    errors = focal * (predicted - rays(sightings.pixels, intrinsics)[:, :2])

    by_world = focal * (camera_from_world[:, :2] - predicted[..., None] * camera_from_world[:, 2:]) / depths[..., None]
    by_shift = by_world * nearness[..., None]
    by_anchor = by_shift, np.cross(directions[:, None], by_world)
    by_camera = -by_shift, -np.cross(in_world[:, None], by_world)
    pose_columns = 6 * np.column_stack([sightings.anchor_frames, sightings.frames])[..., None] + np.arange(6)
    return Linearised(
        errors.ravel(),
        _sparse(np.concatenate([*by_anchor, *by_camera], axis=-1), pose_columns.reshape(-1, 12), 6 * len(poses)),
        _sparse(np.matvec(by_world, baselines)[..., None], sightings.corners[:, None], len(inverse_depths)),
    )


def _sparse(
    values: Float[np.ndarray, "sighting xy entry"], columns: Int[np.ndarray, "sighting entry"], width: int
) -> csr_array:
    row_starts = np.arange(0, values.size + 1, columns.shape[1])
    return csr_array((values.ravel(), columns.repeat(2, axis=0).ravel(), row_starts), (2 * len(values), width))


def _pose_update(hessian: np.ndarray, gradient: np.ndarray, poses: CameraPoses) -> Float[np.ndarray, "time shift_turn"]:
    """A price on acceleration carries the path over frames that show little."""
    accelerations = SMOOTHNESS * np.kron(np.diff(np.eye(len(poses)), 2, axis=0), np.eye(3, 6))
    prior = accelerations.T @ accelerations
    places = np.pad(poses[:, :3, 3], ((0, 0), (0, 3))).ravel()
    damped = hessian + prior + np.eye(len(hessian))  # the damping also holds the scale, which nothing else fixes
    update = -np.linalg.solve(damped[6:, 6:], (gradient + prior @ places)[6:])
    return np.pad(update, (6, 0)).reshape(-1, 6)
