"""The built-in simulator: draws a town and its cars with headless OpenGL."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import moderngl
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy.ndimage import find_objects

from codrive.models.sizes import front_view
from codrive.pipeline.clips.format import Truth
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.simulation import Style, is_map_file
from codrive.pipeline.simulate.builtin import shaders
from codrive.pipeline.simulate.builtin.looks import LOOKS, varied_look, weather_light, with_varied_sun
from codrive.pipeline.simulate.builtin.mesh import Mesh, cross
from codrive.pipeline.simulate.builtin.roads import road_mesh
from codrive.pipeline.simulate.builtin.scenery import scenery_mesh
from codrive.pipeline.simulate.builtin.textures import SIZE, Texture, make_textures
from codrive.pipeline.simulate.builtin.users import moving_mesh
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.opendrive import read_opendrive
from codrive.pipeline.simulate.scenario import CAR_KINDS, SIZES, FilmedScenario, Scenario
from codrive.pipeline.simulate.towns import generate_town

NEAR = 0.4
FAR = 600.0
USER_RADIUS = 4.6  # metres around its origin that hold any road user
SMALLEST_TRIANGLE = 0.6  # pixels; smaller ones are not drawn
SHADOW_TEXELS = 512
SHADOW_REACH = 70.0  # metres around the cameras' paths
SURFACE_LAYOUT = ("3f 3f 3f 3f 1f", "position", "normal", "tint", "texel", "gloss")
TRUTH_LAYOUT = ("3f 40x", "position")


@dataclass(frozen=True)
class DrawCall:
    """One camera at one time."""

    place: tuple[int, int, int]  # vehicle, view, time
    town: Mesh
    users: dict[int, Mesh]
    uniforms: dict[str, Any]


def _clip_from_camera(
    intrinsics: Float[np.ndarray, "*shape 3 3"], height: int, width: int
) -> Float[np.ndarray, "*shape 4 4"]:
    matrices = np.zeros((*intrinsics.shape[:-2], 4, 4))
    # Image rows run along OpenGL's y, so that they are read back top row first.
    matrices[..., :2, :3] = np.array([[2 / width, 0, -1], [0, 2 / height, -1]]) @ intrinsics
    matrices[..., 2, 2:] = (FAR + NEAR) / (FAR - NEAR), -2 * FAR * NEAR / (FAR - NEAR)
    matrices[..., 3, 2] = 1
    return matrices


def _in_view(
    centres: Float[np.ndarray, "*time sphere 3"],
    radii: np.ndarray | float,
    clip_from_world: Float[np.ndarray, "time 4 4"],
) -> Bool[np.ndarray, "time sphere"]:
    """Whether each sphere reaches between the left and right sides of a view."""
    planes = clip_from_world[:, None, 3] + np.array([[-1], [1]]) * clip_from_world[:, None, 0]
    planes /= np.linalg.norm(planes[..., :3], axis=-1, keepdims=True)
    inside = planes[..., :3] @ centres.swapaxes(-1, -2) + planes[..., 3:]
    return np.asarray(np.minimum(inside[:, 0], inside[:, 1]) > -radii)


class BuiltinSimulator:
    focal_kinds: tuple[str, ...] = CAR_KINDS
    replays_everyone = True

    def __init__(self) -> None:
        # Triton, which torch imports late, crashes the process if Mesa has loaded its own LLVM first.
        with suppress(ImportError):
            import_module("triton")
        # Mesa's threads cost more than they give on small frames, and there is a worker for each core.
        os.environ.setdefault("LP_NUM_THREADS", "0")
        try:
            backend: dict[str, Any] = {"backend": "egl"} if sys.platform == "linux" else {}
            self.gl = moderngl.create_context(standalone=True, **backend)
        except Exception as error:  # glcontext raises plain Exception
            raise UserError(
                f"OpenGL could not start ({error}).\n"
                "On Debian or Ubuntu: apt-get install libegl1 libgl1 libgl1-mesa-dri"
            ) from error
        self.surface = self.gl.program(shaders.SURFACE_VERTEX, shaders.SURFACE_FRAGMENT)
        self.shaded = self.gl.program(
            shaders.with_shadows(shaders.SURFACE_VERTEX), shaders.with_shadows(shaders.SURFACE_FRAGMENT)
        )
        self.sky = self.gl.program(shaders.SKY_VERTEX, shaders.SKY_FRAGMENT)
        self.exact = self.gl.program(shaders.TRUTH_VERTEX, shaders.TRUTH_FRAGMENT)
        self.vertices = self.gl.buffer(reserve=4, dynamic=True)
        self.surface_array = self.gl.vertex_array(self.surface, [(self.vertices, *SURFACE_LAYOUT)])
        self.shaded_array = self.gl.vertex_array(self.shaded, [(self.vertices, *SURFACE_LAYOUT)])
        self.exact_array = self.gl.vertex_array(self.exact, [(self.vertices, *TRUTH_LAYOUT)])
        self.sky_array = self.gl.vertex_array(self.sky, [])
        self.textures: moderngl.TextureArray | None = None
        self.loaded: tuple[str, Style, bool] | None = None

    def load(self, town: str, style: Style, varied: bool = False) -> LaneGraph:
        if self.loaded != (town, style, varied):
            self.graph = read_opendrive(Path(town)) if is_map_file(town) else generate_town(town, varied)
            random = random_stream("scenery", Path(town).stem)
            self.look = varied_look(style, random) if varied else LOOKS[style]
            self._use_textures(make_textures(style, random))
            # Surveyed maps lie millions of metres from their origin, where float32 takes steps of half a metre.
            self.origin = np.round(np.median(self.graph.points, axis=0), -3)
            local = self.graph.moved(-self.origin) if self.origin.any() else self.graph
            scenery = scenery_mesh(local, self.look, random)
            self.scenery_triangles = len(scenery)
            self.mesh = np.concatenate([scenery, road_mesh(local, self.look)])
            self.centres = self.mesh[..., :3].mean(axis=1)
            self.radii = np.linalg.norm(self.mesh[..., :3] - self.centres[:, None], axis=-1).max(axis=1)
            edges = self.mesh[:, 1:, :3] - self.mesh[:, :1, :3]
            self.areas = cross(edges[:, 0], edges[:, 1]) / 2
            # Road surfaces are kept for longer: leaving them out would open holes.
            self.areas[self.mesh[:, 0, 11] == Texture.ASPHALT] *= 4
            self.plane_offsets = np.vecdot(self.centres, self.areas)
            self.loaded = town, style, varied
        return self.graph

    def film(self, scenario: Scenario, truth_every: int) -> FilmedScenario:
        truth = self.truth(scenario, truth_every) if truth_every else None
        sizes = np.array([SIZES[user.kind] for user in scenario.users])
        return FilmedScenario(
            self.draw(scenario), scenario.world_from_camera, scenario.users, sizes, scenario.world_from_user, truth
        )

    def close(self) -> None:
        self.gl.release()

    def draw(self, scenario: Scenario) -> UInt8[np.ndarray, "vehicle view time height width 3"]:
        time, vehicles, views = scenario.world_from_camera.shape[:3]
        frames = np.empty((vehicles, views, time, scenario.height, scenario.width, 3), np.uint8)
        # Drawing at twice the size and averaging smooths the edges, and is faster than Mesa's multisampling.
        size = 2 * scenario.width, 2 * scenario.height
        pixels = np.empty((size[1], size[0], 4), np.uint8)
        with self._objects() as own:
            canvas = own(self.gl.framebuffer(own(self.gl.renderbuffer(size)), own(self.gl.depth_renderbuffer(size))))
            light = weather_light(scenario.weather)
            surfaces = self.surface_array
            if self.look.casts_shadows:
                light = with_varied_sun(light, random_stream("sun", scenario.seed))
                light |= self._cast_shadows(scenario, np.array(light["toward_sun"]), own)
                surfaces = self.shaded_array
            canvas.use()
            grading = {"saturation": self.look.saturation, "vignette": self.look.vignette}
            self._set(light | grading, surfaces.program, self.sky)
            for call in self._draw_calls(scenario):
                canvas.clear()
                self._set(call.uniforms, surfaces.program, self.sky)
                self._draw(surfaces, np.concatenate([*call.users.values(), call.town]))
                self.gl.disable(moderngl.CULL_FACE)
                self.sky_array.render(vertices=3)
                canvas.read_into(pixels, components=4)
                averaged = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                cv2.cvtColor(averaged, cv2.COLOR_RGBA2RGB, frames[call.place])
        return frames

    def _use_textures(self, texels: UInt8[np.ndarray, "layer size size 4"]) -> None:
        with self.gl:
            if self.textures:
                self.textures.release()
            self.textures = self.gl.texture_array((SIZE, SIZE, len(texels)), 4, texels)
            self.textures.build_mipmaps()
            self.textures.use()

    def _cast_shadows(self, scenario: Scenario, toward_sun: np.ndarray, own: Any) -> dict[str, Any]:
        """Draw the town's depth as the sun sees it, and return the uniforms that look it up."""
        eyes = scenario.world_from_camera[..., :3, 3].reshape(-1, 3) - self.origin
        centre = (eyes.min(axis=0) + eyes.max(axis=0)) / 2
        reach = SHADOW_REACH + np.linalg.norm(eyes - centre, axis=1).max()
        right = np.cross([0, 0, 1], toward_sun) / np.hypot(*toward_sun[:2])
        axes = np.array([right, np.cross(right, toward_sun), -toward_sun / 3]) / reach
        sun_from_world = tuple(rigid(axes, -axes @ centre).T.ravel())
        depth = own(self.gl.depth_texture((SHADOW_TEXELS, SHADOW_TEXELS)))
        canvas = own(self.gl.framebuffer(depth_attachment=depth))
        canvas.use()
        canvas.clear()
        near = np.linalg.norm(self.centres - centre, axis=1) < 1.3 * reach
        self._set({"clip_from_world": sun_from_world}, self.exact)
        casts = near & (self.areas @ toward_sun > 0)
        self._draw(self.exact_array, self.mesh.compress(casts[: self.scenery_triangles], axis=0))
        depth.use(1)
        return {"sun_from_world": sun_from_world, "shadows": 1}

    def truth(self, scenario: Scenario, every: int = 1) -> Truth:
        time, vehicles, views = scenario.world_from_camera[::every].shape[:3]
        size = scenario.width, scenario.height
        depth = np.empty((vehicles, views, time, scenario.height, scenario.width), np.float32)
        boxes = np.full((vehicles, views, time, len(scenario.users), 4), np.nan, np.float32)
        pixels = np.empty((scenario.height, scenario.width, 2), np.float32)
        with self._objects() as own:
            canvas = own(
                self.gl.framebuffer(
                    own(self.gl.renderbuffer(size, 2, dtype="f4")), own(self.gl.depth_renderbuffer(size))
                )
            )
            canvas.use()
            for call in self._draw_calls(scenario, every):
                canvas.clear()
                self._set(call.uniforms, self.exact)
                for user, mesh in [(-1, call.town), *call.users.items()]:
                    self.exact["owner"] = user + 1
                    self._draw(self.exact_array, mesh)
                canvas.read_into(pixels, components=2, dtype="f4")
                depth[call.place] = np.where(pixels[..., 0] > 0, pixels[..., 0], np.inf)
                for user, found in enumerate(find_objects(pixels[..., 1].astype(np.int32))):
                    if found:
                        boxes[call.place][user] = found[1].start, found[0].start, found[1].stop, found[0].stop
        return Truth(np.arange(time) * every, depth, boxes)

    def _draw_calls(self, scenario: Scenario, every: int = 1) -> Iterator[DrawCall]:
        """What each camera can see. Without a GPU, the cost of a frame follows the triangles that are sent."""
        local_from_world = rigid(np.eye(3), -self.origin)
        world_from_user = local_from_world @ scenario.world_from_user
        all_cameras = local_from_world @ scenario.world_from_camera
        lenses = np.broadcast_to(scenario.intrinsics, (*all_cameras.shape[1:3], 3, 3))
        clip_from_world = _clip_from_camera(lenses, scenario.height, scenario.width) @ np.linalg.inv(all_cameras)
        users = [moving_mesh(user, world_from_user[:, index], every) for index, user in enumerate(scenario.users)]
        for vehicle, cameras in enumerate(all_cameras.swapaxes(0, 1)):
            # One choice of detail for the whole drive keeps things from popping into view.
            eyes = cameras[:: max(1, len(cameras) // 4), front_view(cameras.shape[1]), :3, 3]
            large = self._large_enough(eyes, lenses[vehicle, :, 0, 0].max())
            town = self.mesh.take(large, axis=0)
            for view in range(cameras.shape[1]):
                matrices = clip_from_world[::every, vehicle, view]
                town_in_view = _in_view(self.centres[large], self.radii[large], matrices)
                users_in_view = _in_view(world_from_user[::every, :, :3, 3], USER_RADIUS, matrices)
                users_in_view[:, vehicle] = False
                for time, (matrix, camera) in enumerate(zip(matrices, cameras[::every, view], strict=True)):
                    yield DrawCall(
                        (vehicle, view, time),
                        town.compress(town_in_view[time], axis=0),
                        {user: users[user][time] for user in np.flatnonzero(users_in_view[time]).tolist()},
                        {
                            "clip_from_world": matrix.T.ravel().tolist(),
                            "eye": camera[:3, 3].tolist(),
                            "axis": camera[:3, 2].tolist(),
                        },
                    )

    def _large_enough(self, eyes: Float[np.ndarray, "eye 3"], focal: float) -> Int[np.ndarray, " triangle"]:
        """The town's triangles that face one of the eyes and cover part of a pixel, in the order to draw them."""
        eyes = eyes.astype(np.float32)
        squares = sum((eyes[:, None, axis] - self.centres[:, axis]) ** 2 for axis in range(3))
        distance = np.maximum(np.sqrt(squares) - self.radii, 1)
        facing = eyes @ self.areas.T - self.plane_offsets
        large = np.flatnonzero(
            (facing * np.float32(focal**2) > SMALLEST_TRIANGLE * distance * distance * distance).any(axis=0)
        )
        # Near things first and the lowest ground last, so that hidden pixels are not shaded.
        order = np.where(
            self.mesh[large, 0, 5] > 0.9, 1e4 - 1e2 * self.centres[large, 2], distance[:, large].min(axis=0)
        )
        return large[np.argsort(order, kind="stable")]

    def _draw(self, array: moderngl.VertexArray, mesh: Float[np.ndarray, "triangle 3 13"]) -> None:
        self.gl.enable(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
        self.gl.front_face = "cw"  # the image is drawn upside down
        self.vertices.orphan(max(mesh.nbytes, 4))
        self.vertices.write(mesh)
        array.render(vertices=3 * len(mesh))

    @staticmethod
    def _set(uniforms: dict[str, Any], *programs: moderngl.Program) -> None:
        for program, (name, value) in product(programs, uniforms.items()):
            if uniform := program.get(name, None):
                uniform.value = value

    @contextmanager
    def _objects(self) -> Iterator[Any]:
        """Make this context current, and give a function that marks OpenGL objects for release."""
        with self.gl, ExitStack() as stack:

            def own(created: Any) -> Any:
                stack.callback(created.release)
                return created

            yield own
