"""What the frames seen so far imply about the commanded ones, from geometry alone.

Remembered frames are lifted to points with their depth. For each commanded camera the points give a depth map, and
each pixel then fetches its colour from the frames that saw the same spot. Road users are moving boxes, so a pixel on
a box fetches from where that box was.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from codrive.models.cameras import invert_rigid
from codrive.models.controls import KINDS, VEHICLE_BOX, Controls
from codrive.models.depth import FARTHEST
from codrive.models.memory import DEPTH_SLACK, NEAREST, Memory
from codrive.models.viewpoints import Viewpoints, transform

MASKS = 2
GUIDES = (3, 3, 3, 1, 1, 1)  # channels of: place, direction, paint, log depth, whether the paint is known, kind
ACTOR_LAYERS = 7 + KINDS
COARSE = 2  # depth is carried over at this fraction of the size, where the points leave fewer holes
FETCHED_AT_ONCE = 1 << 17  # pixels times sources; more would leave the processor's cache


@dataclass(frozen=True)
class Reprojection:
    video: Float[Tensor, "vehicle view 3 time height width"]
    masks: Float[Tensor, "vehicle view 2 time height width"]  # how well the pixel has been seen; is it on a box
    # The place is where the pixel's surface is, and the direction that of its ray. On a box they are in its frame,
    # stretched to a car's size. Elsewhere they are in the world's, with the road at height 0.
    guides: Float[Tensor, "vehicle view guide time height width"]
    # The usual colour of each row in the camera's first frame. Without it, long drives all end in the same light.
    backdrop: Float[Tensor, "vehicle view 3 time height width"]

    def actor_layers(self) -> Float[Tensor, "vehicle view layer time height width"]:
        """What a model that works on latents is told of the boxes: their sides, paint, nearness and kind."""
        _, direction, paint, log_depth, known, kind = self.guides.split(GUIDES, dim=2)
        kinds = F.one_hot(kind[:, :, 0].long(), KINDS).movedim(-1, 2)
        return self.masks[:, :, 1:] * torch.cat([direction[:, :, :2], paint, known, 3 - log_depth, kinds], dim=2)


def reproject(memory: Memory, controls: Controls, boxes: bool = True, most_sources: int | None = None) -> Reprojection:
    """Without `boxes`, road users are taken out of the remembered frames and not drawn again."""
    _, times, vehicles, views = controls.cameras.world_from_camera.shape[:4]
    height, width = memory.layers.shape[2:]
    device = memory.layers.device
    targets = Viewpoints.of(controls)
    origin = targets.eyes[0, :, 0]
    road_users = controls.boxes()
    half_sizes = road_users.sizes.to(memory.layers) / 2
    looks = _looks(memory, road_users.colours.to(memory.layers), road_users.kinds.to(memory.layers))
    camera_heights = memory.camera_heights.repeat(times)

    per_image = min(most_sources or len(memory.camera), len(memory.camera))
    at_once = max((FETCHED_AT_ONCE if device.type == "cpu" else 1 << 24) // (per_image * height * width), 1)
    parts = []
    for images in torch.arange(len(targets)).split(at_once):
        used, chosen = memory.best_sources(targets[images], most_sources).unique(return_inverse=True)
        viewpoints = memory.viewpoints[used].around(origin, device)
        sources = Sources(viewpoints, memory.layers[used], memory.doubt[used].to(device), chosen.to(device))
        local = targets[images].around(origin, device)
        surfaces = _surfaces(local, sources, camera_heights[images], half_sizes, boxes)
        colour, visibility = _fetch(sources, surfaces, memory.road_colour)
        guides = _guides(local, surfaces, camera_heights[images], half_sizes, looks)
        parts.append(torch.cat([colour, visibility[:, None], surfaces.on_box[:, None].to(colour), guides], dim=1))
    layers = rearrange(torch.cat(parts), "(t n m) c (h w) -> n m c t h w", n=vehicles, m=views, h=height)
    video, masks, guides = layers.tensor_split([3, 3 + MASKS], dim=2)
    return Reprojection(
        video, masks, guides, memory.row_colours.view(vehicles, views, 3, 1, height, 1).expand_as(video)
    )


def box_masks(controls: Controls, height: int, width: int) -> Bool[Tensor, "vehicle view time height width"]:
    """Where some road user's box is in each image, hidden or not."""
    _, _, vehicles, views = controls.cameras.world_from_camera.shape[:4]
    viewpoints = Viewpoints.of(controls)
    local = viewpoints.around(viewpoints.eyes[0, :, 0], torch.device("cpu"))
    depth, _ = local.hit_boxes(local.rays(height, width), controls.boxes().sizes.float() / 2)
    return rearrange(depth.isfinite(), "(t n m) (h w) -> n m t h w", n=vehicles, m=views, h=height)


@dataclass(frozen=True)
class Sources:
    viewpoints: Viewpoints
    layers: Float[Tensor, "source colour_logdepth_onbox height width"]
    doubt: Float[Tensor, " source"]
    chosen: Int[Tensor, "image choice"]


@dataclass(frozen=True)
class Surfaces:
    """What each pixel of some images looks at."""

    depth: Float[Tensor, "image pixel"]
    spots: Float[Tensor, "image 3 pixel"]  # in the world
    on_box: Bool[Tensor, "image pixel"]
    # Of the pixels that are on a box:
    image: Int[Tensor, " hit"]
    pixel: Int[Tensor, " hit"]
    box: Int[Tensor, " hit"]
    box_from_world: Float[Tensor, "hit 4 4"]
    spots_on_box: Float[Tensor, "hit 3 1"]


def _surfaces(
    targets: Viewpoints, sources: Sources, camera_heights: Tensor, half_sizes: Tensor, boxes: bool
) -> Surfaces:
    rays = targets.rays(*sources.layers.shape[2:])
    street_depth = _splat_depth(targets, sources).flatten(1)
    # Splatted depth is ragged at grazing angles, which would bend the markings; the road is a plane.
    descent = -rays[:, 2]
    road_depth = (camera_heights[:, None] / descent.clamp(min=1e-6)).clamp(max=FARTHEST)
    street_depth = torch.where(descent * street_depth > 0.75 * camera_heights[:, None], road_depth, street_depth)

    box_depth, nearest_box = targets.hit_boxes(rays, half_sizes)
    on_box = (box_depth < DEPTH_SLACK * street_depth) & boxes
    depth = torch.where(on_box, box_depth, street_depth)
    spots = targets.eyes + rays * depth[:, None]
    image, pixel = on_box.nonzero().unbind(dim=1)
    box = nearest_box[image, pixel]
    box_from_world = invert_rigid(targets.world_from_box)[image, box]
    spots_on_box = transform(box_from_world, spots[image, :, pixel][..., None])
    return Surfaces(depth, spots, on_box, image, pixel, box, box_from_world, spots_on_box)


def _looks(memory: Memory, commanded: Float[Tensor, "box rgb"], kinds: Tensor) -> Float[Tensor, "box paint_known_kind"]:
    """The commanded colour, or else the one that has been seen, or else grey."""
    weights = memory.paint_sums[:, 3:]
    is_commanded = commanded[:, :1].isfinite()
    paints = torch.where(is_commanded, 2 * commanded - 1, memory.paint_sums[:, :3] / weights.clamp(min=1e-6))
    return torch.cat([paints, (is_commanded | (weights > 0)).to(paints), kinds[:, None]], dim=1)


def _guides(
    targets: Viewpoints, surfaces: Surfaces, camera_heights: Tensor, half_sizes: Tensor, looks: Tensor
) -> Float[Tensor, "image guide pixel"]:
    offsets = surfaces.spots - targets.eyes
    guides = offsets.new_zeros(len(offsets), sum(GUIDES), offsets.shape[2])
    guides[:, :2] = offsets[:, :2]
    guides[:, 2] = offsets[:, 2] + camera_heights[:, None]
    guides[:, 3:6] = offsets * offsets.square().sum(dim=1, keepdim=True).rsqrt()
    guides[:, 9] = surfaces.depth.log()

    on_box = guides[surfaces.image, :, surfaces.pixel]
    on_box[:, :3] = surfaces.spots_on_box[..., 0] * (half_sizes.new_tensor(VEHICLE_BOX) / 2 / half_sizes[surfaces.box])
    on_box[:, 3:6] = (surfaces.box_from_world[:, :3, :3] @ on_box[:, 3:6, None])[..., 0]
    on_box[:, [6, 7, 8, 10, 11]] = looks[surfaces.box]
    guides[surfaces.image, :, surfaces.pixel] = on_box
    return guides


def _splat_depth(targets: Viewpoints, sources: Sources) -> Float[Tensor, "image height width"]:
    height, width = sources.layers.shape[2:]
    rows = height // COARSE
    columns = width // COARSE
    sparse = (..., slice(None, None, COARSE), slice(None, None, COARSE))
    log_depth, on_box = sources.layers[:, 3:][sparse].flatten(2).unbind(dim=1)
    rays = sources.viewpoints.rays(height, width).unflatten(2, (height, width))[sparse].flatten(2)
    cloud = sources.viewpoints.eyes + rays * log_depth.exp()[:, None]

    x, y, z = transform(targets.image_from_world(), cloud[sources.chosen].transpose(1, 2).flatten(2)).unbind(dim=1)
    row = (y / z * rows).floor()
    column = (x / z * columns).floor()
    is_street = on_box[sources.chosen].flatten(1) == 0
    inside = is_street & (z > NEAREST) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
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
    sources: Sources, surfaces: Surfaces, road_colour: Tensor
) -> tuple[Float[Tensor, "image 3 pixel"], Float[Tensor, "image pixel"]]:
    """Blend the frames that saw each spot, the nearest most. Where none did, their edges are continued."""
    image_from_world = sources.viewpoints.image_from_world()
    projected = transform(image_from_world[sources.chosen], surfaces.spots[:, None])
    hits = surfaces.image, slice(None), surfaces.pixel
    hit_sources = sources.chosen[surfaces.image]
    box = surfaces.box[:, None]
    image_from_box = (image_from_world[:, None] @ sources.viewpoints.world_from_box)[hit_sources, box]
    projected[surfaces.image, :, :, surfaces.pixel] = transform(image_from_box, surfaces.spots_on_box[:, None])[..., 0]

    z = projected[:, :, 2].clamp(min=1e-2)
    grid = 2 * projected[:, :, :2] / z[:, :, None] - 1
    found = F.grid_sample(
        sources.layers[sources.chosen.flatten()],
        grid.flatten(0, 1).mT[:, None],
        padding_mode="border",
        align_corners=False,
    ).view(*z.shape[:2], -1, z.shape[2])
    log_depth = z.log()
    outside = (grid.abs().amax(dim=2) - 0.97).clamp(0, 4) + 4 * (z < NEAREST)
    mismatch = (log_depth - found[:, :, 3]).abs()
    hidden = mismatch + found[:, :, 4]
    cannot_show = (sources.viewpoints.carrier[hit_sources] == box) | ~sources.viewpoints.present[hit_sources, box]
    hidden[hits] = 0.3 * mismatch[hits] + 20 * cannot_show
    farther = (log_depth - surfaces.depth.log()[:, None]).clamp(min=-0.3)
    doubt = 8 * outside + 5 * hidden + 2 * farther + sources.doubt[sources.chosen, None]

    blend = (found * (-1.5 * doubt).softmax(dim=1)[:, :, None]).sum(dim=1)
    # Where a road user stood there is now road.
    colour = torch.lerp(blend[:, :3], road_colour[:, None], blend[:, 4:] * ~surfaces.on_box[:, None])
    return colour, (-doubt.amin(dim=1).clamp(min=0) / 3).exp()
