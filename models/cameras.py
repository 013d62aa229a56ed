"""Camera geometry: from poses and intrinsics to the matrices of the camera branch, PRoPE (equations 4-6)."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from einops import rearrange
from jaxtyping import Float, Float64
from numpy.typing import ArrayLike
from torch import Tensor


@dataclass(frozen=True)
class Cameras:
    """Cameras are x right, y down, z forward. Intrinsics are in image widths and heights, so they fit any size."""

    world_from_camera: Float64[Tensor, "batch time vehicle view 4 4"]
    intrinsics: Float64[Tensor, "batch vehicle view 3 3"]

    @classmethod
    def from_pixels(cls, world_from_camera: ArrayLike, intrinsics: ArrayLike, height: int, width: int) -> Self:
        """One scene's cameras, as a clip stores them, as a batch of one."""
        per_pixel = torch.tensor([[1 / width], [1 / height], [1]], dtype=torch.float64)
        return cls(
            torch.as_tensor(world_from_camera, dtype=torch.float64)[None],
            (torch.as_tensor(intrinsics, dtype=torch.float64) * per_pixel)[None],
        )

    def every(self, stride: int) -> Self:
        """Latent frame i takes the pose of video frame `stride * i`."""
        return type(self)(self.world_from_camera[:, ::stride], self.intrinsics)


@dataclass(frozen=True)
class CameraTransforms:
    """Equation 6's matrices, transposed to act on rows of features, with one entry per image."""

    query: Float[Tensor, "rig time view block block"]
    key: Float[Tensor, "rig time view block block"]
    output: Float[Tensor, "rig time view block block"]
    neighbours: tuple[tuple[int, ...], ...] | None = None  # that each rig attends to; None is its whole scene

    @staticmethod
    def apply(features: Float[Tensor, "rig token head channel"], matrices: Tensor) -> Tensor:
        """Each image's tokens are adjacent, so this is one batched product."""
        matrices = matrices.flatten(0, 2)
        rows = features.reshape(len(matrices), -1, matrices.shape[-1])
        rounded = matrices.to(features.dtype)
        if features.dtype.itemsize >= matrices.dtype.itemsize:
            return torch.bmm(rows, rounded).view(features.shape)
        # bf16 would move a camera by up to 1 m. Adding the product with what the rounding lost leaves millimetres,
        # and moves half as many bytes as a product in fp32.
        lost = (matrices - rounded).to(features.dtype)
        return torch.baddbmm(torch.bmm(rows, lost), rows, rounded).view(features.shape)

    def since(self, frame: int) -> Self:
        return replace(self, query=self.query[:, frame:], key=self.key[:, frame:], output=self.output[:, frame:])


def invert_rigid(a_from_b: Float[Tensor, "*shape 4 4"]) -> Float[Tensor, "*shape 4 4"]:
    b_from_a = a_from_b.clone()
    b_from_a[..., :3, :3] = a_from_b[..., :3, :3].mT
    b_from_a[..., :3, 3:] = -a_from_b[..., :3, :3].mT @ a_from_b[..., :3, 3:]
    return b_from_a


def rebase(
    world_from_camera: Float64[Tensor, "batch time vehicle view 4 4"], per_vehicle: bool = False
) -> Float64[Tensor, "batch time vehicle view 4 4"]:
    """Express every camera in the frame of the first one (equation 13), or of its own vehicle's first one."""
    reference = world_from_camera[:, :1, : None if per_vehicle else 1, :1]
    # Map coordinates reach 1e6 m. Subtracting first keeps rotations read from rounded text from magnifying them.
    nearby = world_from_camera.clone()
    nearby[..., :3, 3] -= reference[..., :3, 3]
    return invert_rigid(nearby[:, :1, : None if per_vehicle else 1, :1]) @ nearby


def camera_transforms(
    cameras: Cameras, translation_scale: float, per_vehicle: bool, head_channels: int, device: torch.device
) -> CameraTransforms:
    reference_from_camera = rebase(cameras.world_from_camera.double(), per_vehicle)
    reference_from_camera[..., :3, 3] /= translation_scale
    focal = torch.ones(*cameras.intrinsics.shape[:-2], 4, dtype=torch.float64, device=cameras.intrinsics.device)
    focal[..., :2] = cameras.intrinsics.diagonal(dim1=-2, dim2=-1)[..., :2]
    # PRoPE, equation 5: P = diag(fx, fy, 1, 1) @ camera_from_reference.
    projection = torch.diag_embed(focal)[:, None] @ invert_rigid(reference_from_camera)
    inverse = reference_from_camera / focal[:, None, ..., None, :]

    # Matrix units are idle on 4x4 products, so several channel groups share one block-diagonal matrix.
    identity = torch.eye(math.gcd(head_channels, 16) // 4, device=device)

    def blocks(matrices: Tensor) -> Tensor:
        per_image = rearrange(matrices, "b t n m i j -> (b n) t m i j").to(device, torch.float32)
        return torch.kron(identity[None, None, None], per_image.contiguous())

    return CameraTransforms(query=blocks(projection), key=blocks(inverse.mT), output=blocks(projection.mT))
