"""The built-in simulator: draws a town and its road users."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from scipy.ndimage import find_objects

from codrive.pipeline.clips.format import Truth
from codrive.pipeline.clips.projection import pinhole, rigid
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.params.simulation import Style, is_map_file
from codrive.pipeline.simulate.builtin.looks import LOOKS, varied_look, weather_light, with_varied_sun
from codrive.pipeline.simulate.builtin.raster import structures
from codrive.pipeline.simulate.builtin.raster.canvas import Canvas
from codrive.pipeline.simulate.builtin.raster.structures import INSTANCE, LIGHTING, ClusteredMesh, mipmaps
from codrive.pipeline.simulate.builtin.roads import road_mesh
from codrive.pipeline.simulate.builtin.scenery import scenery_mesh
from codrive.pipeline.simulate.builtin.textures import SIZE, Texture, make_textures
from codrive.pipeline.simulate.builtin.users import instances_of, shape_of
from codrive.pipeline.simulate.lanes import LaneGraph
from codrive.pipeline.simulate.opendrive import read_opendrive
from codrive.pipeline.simulate.scenario import CAR_KINDS, SIZES, FilmedScenario, Scenario
from codrive.pipeline.simulate.towns import generate_town

# In metres:
NEAR = 0.4
FAR = 600.0
SHADOW_REACH = 70.0  # around the cameras' paths
SHADOW_TEXEL = 0.3
SUN_DISTANCE = 20  # in reaches, which makes its rays parallel enough
MOST_SHADOW_TEXELS = 2048


class BuiltinSimulator:
    focal_kinds: tuple[str, ...] = CAR_KINDS
    replays_everyone = True

    def __init__(self) -> None:
        self.loaded: tuple[str, Style, bool] | None = None

    def load(self, town: str, style: Style, varied: bool = False) -> LaneGraph:
        if self.loaded != (town, style, varied):
            self.graph = read_opendrive(Path(town)) if is_map_file(town) else generate_town(town, varied)
            random = random_stream("scenery", Path(town).stem)
            self.look = varied_look(style, random) if varied else LOOKS[style]
            self.textures = mipmaps(make_textures(style, random))
            # Surveyed maps lie millions of metres from their origin, where float32 takes steps of half a metre.
            origin = np.round(np.median(self.graph.points, axis=0), -3)
            self.local_from_world = rigid(np.eye(3), -origin)
            local = self.graph.moved(-origin) if origin.any() else self.graph
            self.scenery = ClusteredMesh(scenery_mesh(local, self.look, random))
            self.roads = ClusteredMesh(road_mesh(local, self.look))
            self.loaded = town, style, varied
        return self.graph

    def film(self, scenario: Scenario, truth_every: int) -> FilmedScenario:
        truth = self.truth(scenario, truth_every) if truth_every else None
        sizes = np.array([SIZES[user.kind] for user in scenario.users])
        return FilmedScenario(
            self.draw(scenario), scenario.world_from_camera, scenario.users, sizes, scenario.world_from_user, truth
        )

    def close(self) -> None:
        """There is nothing to release."""

    def draw(self, scenario: Scenario, first: int = 0) -> UInt8[np.ndarray, "vehicle view time height width 3"]:
        """The frames from `first` on."""
        light = weather_light(scenario.weather) | {
            "saturation": self.look.saturation,
            "vignette": self.look.vignette,
            "texture_size": SIZE,
            "cloud_layer": Texture.CLOUDS,
            "textures": self.textures.ctypes.data,
        }
        if self.look.casts_shadows:
            light = with_varied_sun(light, random_stream("sun", scenario.seed))
            sun, shadows = self._seen_by_the_sun(scenario, np.array(light["toward_sun"]))
            light |= {"sun": sun, "shadows": shadows.ctypes.data}
        lighting = np.zeros((), LIGHTING)
        for name, value in light.items():
            lighting[name] = value

        canvas = self._canvas(scenario)
        return np.array(
            [
                [canvas.colours(camera[first:], others[first:], lighting) for camera in rig]
                for rig, others in zip(self._cameras(scenario), self._seen_by_each(scenario), strict=True)
            ]
        )

    def truth(self, scenario: Scenario, every: int = 1) -> Truth:
        time, vehicles, views = scenario.world_from_camera[::every].shape[:3]
        depth = np.empty((vehicles, views, time, scenario.height, scenario.width), np.float32)
        boxes = np.full((vehicles, views, time, len(scenario.users), 4), np.nan, np.float32)
        canvas = self._canvas(scenario)
        cameras = self._cameras(scenario)[..., ::every]
        others = self._seen_by_each(scenario)
        for vehicle, view in np.ndindex(vehicles, views):
            depth[vehicle, view], owners = canvas.truth(cameras[vehicle, view], others[vehicle][::every])
            for frame, picture in enumerate(owners):
                for user, found in enumerate(find_objects(picture, len(scenario.users))):
                    if found:
                        rows, columns = found
                        boxes[vehicle, view, frame, user] = columns.start, rows.start, columns.stop, rows.stop
        return Truth(np.arange(time) * every, depth, boxes)

    def _canvas(self, scenario: Scenario) -> Canvas:
        meshes = [self.scenery, self.roads, *(shape_of(user.kind, 0) for user in scenario.users)]
        return Canvas(scenario.height, scenario.width, sum(len(mesh.triangles) for mesh in meshes))

    def _cameras(self, scenario: Scenario) -> np.ndarray:
        """CAMERA records, as [vehicle, view, time]."""
        poses = self.local_from_world @ scenario.world_from_camera
        records = structures.cameras(poses, scenario.intrinsics, scenario.height, scenario.width, NEAR, FAR)
        return records.transpose(1, 2, 0)

    def _seen_by_each(self, scenario: Scenario) -> list[np.ndarray]:
        """For each vehicle, INSTANCE records as [time, instance]: everybody else, and the town."""
        poses = self.local_from_world @ scenario.world_from_user
        count = len(scenario.users)
        instances = np.empty((len(poses), count + 2), INSTANCE)
        instances[:, :count] = instances_of(scenario.users, poses)
        instances[:, count:] = _in_place(self.scenery, self.roads)
        return [np.delete(instances, vehicle, axis=1) for vehicle in range(scenario.world_from_camera.shape[1])]

    def _seen_by_the_sun(
        self, scenario: Scenario, toward_sun: Float[np.ndarray, "3"]
    ) -> tuple[np.ndarray, Float[np.ndarray, "size size"]]:
        """The sun as a distant camera above the scenario, and the depth of the scenery from there."""
        eyes = (self.local_from_world @ scenario.world_from_camera)[..., :3, 3].reshape(-1, 3)
        centre = (eyes.min(axis=0) + eyes.max(axis=0)) / 2
        reach = SHADOW_REACH + np.linalg.norm(eyes - centre, axis=1).max()
        size = min(round(2 * reach / SHADOW_TEXEL), MOST_SHADOW_TEXELS)
        right = np.cross([0, 0, 1], toward_sun) / np.hypot(*toward_sun[:2])
        axes = np.column_stack([right, np.cross(right, toward_sun), -toward_sun])
        world_from_sun = rigid(axes, centre + SUN_DISTANCE * reach * toward_sun)
        focal = SUN_DISTANCE * size / 2
        depths = (SUN_DISTANCE - 2) * reach, (SUN_DISTANCE + 2) * reach
        sun = structures.cameras(world_from_sun[None], pinhole(focal, focal, size / 2, size / 2), size, size, *depths)
        depth, _ = Canvas(size, size, len(self.scenery.triangles)).truth(sun, _in_place(self.scenery)[None])
        return sun[0], depth[0]


def _in_place(*meshes: ClusteredMesh) -> np.ndarray:
    instances = np.zeros(len(meshes), INSTANCE)
    instances["geometry"] = [mesh.geometry for mesh in meshes]
    instances["world_from_mesh"] = np.eye(3, 4)
    return instances
