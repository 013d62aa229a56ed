"""What the first frames imply about the rest of the video, from geometry alone.

The first frames are lifted to points with their depth. For each commanded camera the points give a depth map, and each
pixel then fetches its colour from the first frames that saw the same spot. Vehicles are boxes that move with their
cameras, so a pixel on a box fetches from where that box was at the start.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from codrive.models.cameras import Cameras, invert_rigid
from codrive.models.depth import FARTHEST, pixel_rays

MASKS = 2
NEAREST = 0.5
# Forward, left, up from the middle of the cameras.
CAR_CENTRE = (0.0, 0.0, -0.85)
CAR_HALF_SIZE = (2.3, 0.95, 0.75)
MASK_MARGIN = 0.35  # metres around a box in which first-frame pixels may show the vehicle
COARSE = 2  # depth is carried over at this fraction of the size, where the points leave fewer holes


@dataclass(frozen=True)
class Reprojection:
    video: Float[Tensor, "vehicle view 3 time height width"]
    masks: Float[Tensor, "vehicle view 2 time height width"]  # how well a first frame saw the pixel; is it a vehicle
    # Where the pixel's surface is and the direction it is seen in: on a vehicle in that vehicle's frame, elsewhere
    # in the world's, with the road at height 0. Then the vehicle's paint, and the log of the depth.
    guides: Float[Tensor, "vehicle view guide time height width"]


def reproject(
    first_frames: Float[Tensor, "vehicle view 3 height width"],
    depth: Float[Tensor, "vehicle view height width"],
    cameras: Cameras,
    boxes: bool = True,
    guided: bool = False,
) -> Reprojection:
    """`cameras` is one scene with a pose for every video frame, in a world whose z is up.

    Without `boxes`, the vehicles are taken out of the first frames and not drawn again. Without `guided`, the
    guides have no channels.
    """
    vehicles, views, _, height, width = first_frames.shape
    poses = cameras.world_from_camera[0].clone()
    poses[..., :3, 3] -= cameras.world_from_camera[0, 0, 0, 0, :3, 3]
    poses = poses.to(first_frames)
    world_from_car = _car_poses(poses)
    poses = poses.flatten(1, 2)
    intrinsics = cameras.intrinsics[0].flatten(0, 1).to(first_frames)
    owner = torch.arange(vehicles, device=poses.device).repeat_interleave(views)
    image_from_world = intrinsics @ invert_rigid(poses)[..., :3, :]
    rays = pixel_rays(intrinsics, height, width)

    depth = depth.flatten(0, 1).clamp(NEAREST, FARTHEST)
    box_depth, _ = _hit_boxes(poses[0], rays, world_from_car[0], owner, MASK_MARGIN)
    on_car = (box_depth.view_as(depth) < 1.5 * depth).float()
    points = _transform(poses[0], rays * depth.flatten(1)[:, None]).unflatten(2, (height, width))
    sparse = (..., slice(None, None, COARSE), slice(None, None, COARSE))
    cloud = points[sparse].movedim(1, 0)[:, on_car[sparse] == 0]
    camera_height = (poses[0, :, 2, 3, None, None] - points[:, 2, -height // 6 :]).median().clamp(min=NEAREST)
    paints = _paints(
        first_frames.flatten(0, 1), *_hit_boxes(poses[0], rays, world_from_car[0], owner, 0.0), depth, vehicles
    )
    on_road = F.pad(-camera_height[None], (2, 0))
    sources = torch.cat([first_frames.flatten(0, 1), depth.log()[:, None], on_car[:, None]], dim=1)

    frames = []
    for pose, projection, cars in zip(poses, image_from_world, world_from_car, strict=True):
        street_depth = _splat_depth(cloud, projection, height, width).flatten(1)
        # Splatted depth is ragged at grazing angles, which would bend the markings; the road is a plane.
        descent = -(pose[:, 2:3, :3] @ rays)[:, 0]
        road_depth = (camera_height / descent.clamp(min=1e-6)).clamp(max=FARTHEST)
        street_depth = torch.where(descent * street_depth > 0.75 * camera_height, road_depth, street_depth)
        box_depth, car = _hit_boxes(pose, rays, cars, owner, 0.0)
        is_car = (box_depth < 1.5 * street_depth) & boxes
        distance = torch.where(is_car, box_depth, street_depth)
        spots = _transform(pose, rays * distance[:, None]).mT
        car_from_world = invert_rigid(cars)[car[is_car]]
        on_box = _transform(car_from_world, spots[is_car][..., None])
        guides = spots[..., :0]
        if guided:
            places = spots - on_road
            directions = F.normalize(spots - pose[:, None, :3, 3], dim=-1)
            places[is_car] = on_box[..., 0]
            directions[is_car] = (car_from_world[:, :3, :3] @ directions[is_car][..., None])[..., 0]
            guides = torch.cat([places, directions, paints[car] * is_car[..., None], distance.log()[..., None]], dim=-1)
        spots[is_car] = _transform(world_from_car[0, car[is_car]], on_box)[..., 0]
        colour, visibility = _fetch(
            sources,
            image_from_world[0],
            spots.flatten(0, 1).T,
            torch.where(is_car, car, -1).flatten(),
            owner,
            distance.flatten(),
        )
        frames.append(torch.cat([colour, visibility[None], is_car.flatten()[None].to(colour), guides.flatten(0, 1).T]))
    result = rearrange(frames, "t c (n m h w) -> n m c t h w", n=vehicles, m=views, h=height)
    result[:, :, :3, 0] = first_frames
    result[:, :, 3, 0] = 1
    return Reprojection(*result.tensor_split([3, 3 + MASKS], dim=2))


def _transform(a_from_b: Float[Tensor, "*shape row 4"], points: Float[Tensor, "*shape 3 point"]) -> Tensor:
    return a_from_b[..., :3, :3] @ points + a_from_b[..., :3, 3:]


def _car_poses(world_from_camera: Float[Tensor, "time vehicle view 4 4"]) -> Float[Tensor, "time vehicle 4 4"]:
    """Level, at the middle of each rig, and facing where its middle camera does (appendix B.1.3)."""
    forward = F.normalize(world_from_camera[:, :, world_from_camera.shape[2] // 2, :2, 2], dim=-1)
    poses = torch.eye(4).to(forward).repeat(*forward.shape[:2], 1, 1)
    poses[..., :2, 0] = forward
    poses[..., :2, 1] = torch.stack([-forward[..., 1], forward[..., 0]], dim=-1)
    poses[..., :3, 3] = world_from_camera[..., :3, 3].mean(dim=2) + torch.tensor(CAR_CENTRE).to(forward)
    return poses


def _hit_boxes(
    world_from_camera: Float[Tensor, "camera 4 4"],
    rays: Float[Tensor, "camera 3 pixel"],
    world_from_car: Float[Tensor, "vehicle 4 4"],
    owner: Tensor,
    margin: float,
) -> tuple[Float[Tensor, "camera pixel"], Tensor]:
    """The depth at which each ray enters another vehicle's box, or infinity, and which vehicle that is."""
    car_from_camera = invert_rigid(world_from_car)[:, None] @ world_from_camera
    origin = car_from_camera[..., :3, 3:]
    per_metre = 1 / (car_from_camera[..., :3, :3] @ rays)
    middle = -origin * per_metre
    half = (torch.tensor(CAR_HALF_SIZE).to(rays)[:, None] + margin) * per_metre.abs()
    enter = (middle - half).amax(dim=2)
    leave = (middle + half).amin(dim=2)
    others = torch.arange(len(world_from_car), device=owner.device)[:, None] != owner
    nearest = torch.where((enter < leave) & (enter > 0) & others[..., None], enter, torch.inf).min(dim=0)
    return nearest.values, nearest.indices


def _paints(
    images: Float[Tensor, "camera 3 height width"], box_depth: Tensor, car: Tensor, depth: Tensor, vehicles: int
) -> Float[Tensor, "vehicle 3"]:
    """Each vehicle's colour in the first frames, or grey if none shows it. Paint is more vivid than glass or road."""
    colours = images.movedim(1, -1).flatten(0, 2)
    vivid = (colours.amax(dim=1) - colours.amin(dim=1) + 0.05) ** 3
    shown = (box_depth.flatten() < 1.5 * depth.flatten()) * vivid
    weights = (car.flatten() == torch.arange(vehicles, device=car.device)[:, None]) * shown
    return weights @ colours / weights.sum(dim=1, keepdim=True).clamp(min=1e-6)


def _splat_depth(
    cloud: Float[Tensor, "3 point"], image_from_world: Float[Tensor, "camera 3 4"], height: int, width: int
) -> Float[Tensor, "camera height width"]:
    rows = height // COARSE
    columns = width // COARSE
    x, y, z = _transform(image_from_world, cloud).unbind(dim=1)
    row = (y / z * rows).floor()
    column = (x / z * columns).floor()
    inside = (z > NEAREST) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    cell = torch.where(inside, row * columns + column, rows * columns).long()
    nearness = z.new_zeros(len(z), rows * columns + 1).scatter_reduce_(1, cell, 1 / z, "amax")
    nearness = nearness[:, :-1].view(-1, 1, rows, columns)
    nearness = F.interpolate(_fill(nearness, (nearness > 0).to(nearness)), (height, width), mode="bilinear")
    return 1 / nearness[:, 0].clamp(min=1 / FARTHEST)


def _fill(values: Tensor, known: Tensor) -> Tensor:
    """Fill holes from ever wider averages. `values` is zero where it is not known."""
    if max(values.shape[-2:]) <= 2:
        return values.sum((-2, -1), keepdim=True).expand_as(values) / known.sum((-2, -1), keepdim=True).clamp(min=1e-6)
    coarse = _fill(*(F.avg_pool2d(part, 2, ceil_mode=True) for part in (values, known)))
    wider = F.interpolate(coarse, values.shape[-2:], mode="bilinear")
    return torch.where(known > 0, values / known.clamp(min=1e-6), wider)


def _fetch(
    sources: Float[Tensor, "source colour_depth_car height width"],
    image_from_world: Float[Tensor, "source 3 4"],
    spots: Float[Tensor, "3 spot"],
    car: Int[Tensor, " spot"],
    owner: Int[Tensor, " source"],
    distance: Tensor,
) -> tuple[Float[Tensor, "3 spot"], Float[Tensor, " spot"]]:
    """Blend the first frames that saw each spot, the nearest most. Where none did, their edges are continued."""
    projected = _transform(image_from_world, spots)
    z = projected[:, 2].clamp(min=1e-2)
    grid = 2 * projected[:, :2] / z[:, None] - 1
    found = F.grid_sample(sources, grid.mT[:, None], padding_mode="border", align_corners=False)[:, :, 0]
    outside = (grid.abs().amax(dim=1) - 0.97).clamp(0, 4) + 4 * (z < NEAREST)
    mismatch = (z.log() - found[:, 3]).abs()
    hidden = torch.where(car >= 0, 0.3 * mismatch + 20 * (car == owner[:, None]), mismatch + found[:, 4])
    doubt = 8 * outside + 5 * hidden + 2 * (z / distance).log().clamp(min=-0.3)
    blend = (found * (-1.5 * doubt).softmax(dim=0)[:, None]).sum(dim=0)
    # Where a vehicle stood at the start there is now road.
    road = sources[:, :3, -sources.shape[2] // 6 :].movedim(1, 0).flatten(1).median(dim=1, keepdim=True).values
    return torch.lerp(blend[:3], road, blend[4] * (car < 0)), (-doubt.amin(dim=0).clamp(min=0) / 3).exp()
