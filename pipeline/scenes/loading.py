"""A scene file, turned into a scene."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from codrive.models.sizes import CAR_SIZE
from codrive.pipeline.clips.actors import ActorKind, Actors
from codrive.pipeline.clips.format import Calibration
from codrive.pipeline.clips.projection import level_transform, pose_of
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.params.files import checked, read_yaml
from codrive.pipeline.scenes import paths
from codrive.pipeline.scenes.first_frames import Opening, opening_of
from codrive.pipeline.scenes.manoeuvres import from_manoeuvres
from codrive.pipeline.scenes.paths import PathPoses
from codrive.pipeline.scenes.scene import Scene, touching
from codrive.pipeline.scenes.spec import Actor, Mover, SceneFile
from codrive.pipeline.simulate.scenario import SIZES, RoadUser

# In m/s, where neither the file nor a clip gives one.
SPEEDS: dict[ActorKind, float] = {"car": 7.0, "van": 7.0, "truck": 7.0, "cyclist": 4.5, "pedestrian": 1.4}
USUAL_FRAMES = 17  # where no path sets the length


def load_scene(file: Path | str, height: int, width: int, frames: int | None = None, driven: bool = False) -> Scene:
    """Files that the scene names are relative to it. Images are cut to the model's `height` and `width`.

    `frames` replaces the scene's own length. If policies have the vehicles `driven`, only their starts must be apart.
    """
    file = Path(file)
    spec = checked(SceneFile, read_yaml(file), file)
    with _about(file):
        opening = opening_of(spec, file.parent, (width, height))
        routes = _vehicle_routes(spec, opening, file.parent)
        tracks = []
        for number, actor in enumerate(spec.actors, 1):
            with _about(f"actor {number} ({actor.kind})"):
                tracks.append(_actor_track(actor, routes, file.parent))
        frames = frames or spec.frames or _natural_length(spec, opening, [*routes.values(), *tracks])

        calibration = Calibration(_cameras(spec, opening, routes, frames), opening.intrinsics)
        colours = opening.vehicles.colours.copy()
        for index, name in enumerate(opening.names):
            if name in spec.vehicles and spec.vehicles[name].colour:
                colours[index] = _colour(spec.vehicles[name])
        vehicles = replace(opening.vehicles, colours=colours)
        actors = _actors(spec, tracks, opening.recorded_actors, frames)
        images = opening.images
        if images is None:
            assert opening.place is not None
            first = replace(calibration, world_from_camera=calibration.world_from_camera[:1])
            everyone = vehicles.as_actors(calibration.world_from_camera).beside(actors).during(slice(1))
            images = opening.place.draw(everyone, first, height, width)[:, :, 0]
        scene = Scene(
            first_frames=images,
            calibration=calibration,
            prompt=opening.prompt if spec.prompt is None else spec.prompt,
            names=opening.names,
            views=opening.views,
            vehicles=vehicles,
            actors=actors,
            scripted_actors=len(spec.actors),
            collisions=spec.collisions,
            place=opening.place,
        )
        if not spec.collisions:
            _check_apart(scene, spec, 1 if driven else frames)
    return scene


@contextmanager
def _about(subject: object) -> Iterator[None]:
    try:
        yield
    except (UserError, BadRecording) as error:
        raise UserError(f"{subject}: {error}") from error


def _vehicle_routes(spec: SceneFile, opening: Opening, folder: Path) -> dict[str, PathPoses]:
    recorded = None if opening.recorded_cameras is None else opening.vehicles.poses(opening.recorded_cameras)
    routes = {}
    for index, name in enumerate(opening.names):
        if recorded is not None and not _is_commanded(spec, name):
            routes[name] = recorded[:, index]
            continue
        with _about(f"vehicle {name}"):
            routes[name] = _route(spec.vehicles[name], "car", folder, None if recorded is None else recorded[:, index])
            paths.check_drivable(routes[name])
    return routes


def _is_commanded(spec: SceneFile, name: str) -> bool:
    return not spec.clip or (name in spec.vehicles and spec.vehicles[name].is_commanded)


def _actor_track(actor: Actor, routes: dict[str, PathPoses], folder: Path) -> PathPoses:
    track = _route(actor, actor.kind, folder)
    paths.check_drivable(track, on_wheels=actor.kind not in ("pedestrian", "cyclist") and not _is_file(actor))
    if actor.relative_to is None:
        starts = np.array([route[0] for route in routes.values()])
        track[:, 2] = starts[np.linalg.norm(starts[:, :2] - track[0, :2], axis=1).argmin(), 2]
        return track
    if actor.relative_to not in routes:
        raise UserError(f"there is no vehicle {actor.relative_to}.")
    track = pose_of(level_transform(routes[actor.relative_to][0]) @ level_transform(track))
    track[:, 3] = np.unwrap(track[:, 3])
    return track


def _is_file(mover: Mover) -> bool:
    return isinstance(mover.path, str) and mover.path.lower().endswith((".csv", ".txt"))


def _route(mover: Mover, kind: ActorKind, folder: Path, recorded: PathPoses | None = None) -> PathPoses:
    start = None
    speed = cruising = SPEEDS[kind]
    if recorded is not None:
        start = recorded[0]
        speed = float(np.linalg.norm(recorded[1, :2] - recorded[0, :2])) * RATE
        if speed >= 1:  # else it has stopped, and pulls away
            cruising = speed
    elif mover.start:
        start = _start_pose(*mover.start)
    if mover.speed is not None:
        speed = cruising = mover.speed

    if mover.path is None:
        paths.check_duration(0, speed)
        poses = paths.standing(np.zeros(4) if start is None else start)
        poses[1, :2] += (mover.speed or 0) / RATE * np.array([np.cos(poses[0, 3]), np.sin(poses[0, 3])])
        return poses
    if not isinstance(mover.path, str):
        return paths.from_waypoints(np.array(mover.path), start, cruising)
    if not _is_file(mover):
        return from_manoeuvres(mover.path, np.zeros(4) if start is None else start, speed, cruising)
    poses = paths.from_file(folder / Path(mover.path).expanduser())
    if mover.speed is not None:
        raise UserError("a pose file sets the speed itself; leave `speed` out.")
    if start is not None:
        if np.linalg.norm(poses[0, :2] - start[:2]) > 0.5:
            raise UserError(f"{mover.path} must begin where the vehicle starts, at ({start[0]:.1f}, {start[1]:.1f}).")
        poses[:, 2] = start[2]
    return poses


def _start_pose(x: float, y: float, heading: float) -> Float[np.ndarray, " xyz_yaw"]:
    if np.isclose(abs(heading), np.pi * np.array([0.5, 1, 1.5]), atol=0.003, rtol=0).any():
        say(f"warning: a heading of {heading:g} is read as degrees. For radians, write {np.degrees(heading):.0f}")
    return np.array([x, y, 0, np.radians(heading)])


def _natural_length(spec: SceneFile, opening: Opening, routes: list[PathPoses]) -> int:
    """That of the longest path, or of the clip."""
    longest = max(map(len, routes))
    if opening.recorded_cameras is not None:
        return max(longest, len(opening.recorded_cameras))
    has_path = any(mover.path for mover in (*spec.vehicles.values(), *spec.actors))
    all_stand = not any(np.ptp(route, axis=0).any() for route in routes)
    return longest if has_path and not all_stand else max(longest, USUAL_FRAMES)


def _cameras(
    spec: SceneFile, opening: Opening, routes: dict[str, PathPoses], frames: int
) -> Float[np.ndarray, "time vehicle view 4 4"]:
    poses = np.stack([paths.lasting(route, frames) for route in routes.values()], axis=1)
    cameras = level_transform(poses)[:, :, None] @ opening.vehicles.vehicle_from_camera
    if (recorded := opening.recorded_cameras) is None:
        return cameras
    # A new path keeps the pitch and roll of the first frame, and a recorded one goes on with those of its last.
    for index, name in enumerate(opening.names):
        kept = 1 if _is_commanded(spec, name) else min(len(recorded), frames)
        tilted = np.linalg.inv(level_transform(poses[kept - 1, index])) @ recorded[kept - 1, index]
        cameras[:, index] = level_transform(poses[:, index])[:, None] @ tilted
        cameras[:kept, index] = recorded[:kept, index]
    return cameras


def _colour(mover: Mover) -> Float[np.ndarray, " rgb"]:
    return np.array(RoadUser("", mover.colour).colour or (np.nan, np.nan, np.nan)) / 255


def _actors(spec: SceneFile, tracks: list[PathPoses], recorded: Actors | None, frames: int) -> Actors | None:
    if recorded is not None:
        recorded = _lasting_actors(recorded, frames)
    if not spec.actors:
        return recorded
    seconds = np.arange(frames)[:, None] / RATE
    appears, leaves = np.array([actor.during or (0, np.inf) for actor in spec.actors]).T
    scripted = Actors(
        kinds=np.array([actor.kind for actor in spec.actors]),
        colours=np.array([_colour(actor) for actor in spec.actors]),
        sizes=np.array([actor.size or SIZES.get(actor.kind, CAR_SIZE) for actor in spec.actors]),
        poses=np.stack([paths.lasting(track, frames) for track in tracks], axis=1),
        present=(seconds > appears - 1e-6) & (seconds < leaves + 1e-6),
    )
    return scripted.beside(recorded)


def _lasting_actors(actors: Actors, frames: int) -> Actors:
    """Those that the last two frames show go straight on."""
    poses = np.stack([paths.lasting(track, frames) for track in actors.poses.swapaxes(0, 1)], axis=1)
    goes_on = np.tile(actors.present[-2:].all(axis=0), (frames, 1))
    return replace(actors, poses=poses, present=np.vstack([actors.present, goes_on])[:frames])


def _check_apart(scene: Scene, spec: SceneFile, frames: int) -> None:
    """What the file commands must touch nothing. Running into a clip's own traffic gets only a warning."""
    everyone = scene.everyone.during(slice(frames))
    own = len(scene.names) + scene.scripted_actors
    commanded = [box for box in range(own) if box >= len(scene.names) or _is_commanded(spec, scene.names[box])]
    for box in commanded:
        overlaps = touching(everyone, box)
        for other in np.flatnonzero(overlaps.any(axis=0)):
            time = overlaps[:, other].argmax()
            x, y = everyone.poses[time, box, :2]
            pair = f"{scene.name_of(box)} and {scene.name_of(int(other))}"
            event = f"{pair} collide at {time / RATE:.1f} s, near ({x:.1f}, {y:.1f})."
            if other < own:
                raise UserError(f"{event}\nIf that is meant, add `collisions: true`.")
            say(f"warning: {event} The second is recorded; `actors: false` under `clip` leaves those out")
