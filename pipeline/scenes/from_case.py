"""A case as a scene file, which a user can generate as it is, or edit."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.actors import Actors
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.projection import level_transform, pose_of
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.scenes.place import paint_of

SCENE_FILE = "scene.yaml"


def write_scene_file(clip: Clip, folder: Path) -> None:
    """Beside the first frames, which are to be named after their cameras. Vehicle a starts at the origin."""
    assert clip.calibration is not None
    vehicles = clip.camera_vehicles()
    everyone = vehicles.as_actors(clip.calibration.world_from_camera).beside(clip.actors)
    poses = pose_of(np.linalg.inv(level_transform(everyone.poses[0, 0])) @ level_transform(everyone.poses))

    lines = [f"prompt: {_flow(clip.meta.description or '')}", f"frames: {clip.meta.frames}"]
    lines += ["collisions: true # recorded boxes may touch", "vehicles:"]
    for index, name in enumerate(clip.meta.vehicles):
        images = {view: f"{name}_{view}.png" for view in clip.meta.views}
        lines += [f"  {name}:", f"    images: {_flow(images)}"]
        lines += [f"    {key}: {_flow(value)}" for key, value in _motion(poses[:, index], name, folder).items()]
        lines += ["    rig:", "      cameras:"]
        for view, mount, lens in zip(
            clip.meta.views, vehicles.vehicle_from_camera[index], clip.calibration.intrinsics[index], strict=True
        ):
            lines.append(f"        {_flow(view)}: {_flow(_camera(mount, lens, clip.meta.width, clip.meta.height))}")
    seen = [box for box in range(len(clip.meta.vehicles), len(everyone)) if everyone.present[:, box].any()]
    if seen:
        lines.append("actors:")
    for number, box in enumerate(seen, 1):
        lines.append(f"  - {_flow(_actor(everyone, box, poses[:, box], f'actor{number}', folder))}")
    (folder / SCENE_FILE).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _flow(value: Any) -> str:
    """JSON is YAML, and its quotes keep a name such as `on` from becoming a truth value."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _rounded(values: Any, digits: int = 3) -> Any:
    return (np.round(values, digits) + 0.0).tolist()


def _camera(vehicle_from_camera: np.ndarray, lens: np.ndarray, width: int, height: int) -> dict[str, Any]:
    forward, left, up = vehicle_from_camera[:3, 2]
    camera = {
        "field_of_view": _rounded(np.degrees(2 * np.arctan(width / 2 / lens[0, 0]))),
        "yaw": _rounded(np.degrees(np.arctan2(left, forward))),
        "pitch": _rounded(np.degrees(np.arcsin(up))),
        "position": _rounded(vehicle_from_camera[:3, 3]),
    }
    if (principal_point := _rounded(lens[:2, 2] / (width, height), 4)) != [0.5, 0.5]:
        camera["principal_point"] = principal_point
    return camera


def _motion(track: Float[np.ndarray, "time xyz_yaw"], name: str, folder: Path) -> dict[str, Any]:
    rows = np.column_stack([track[:, :2], np.degrees(np.unwrap(track[:, 3]))])
    if np.ptp(rows, axis=0).max() < 1e-3:
        return {"start": _rounded(rows[0])}
    np.savetxt(
        folder / f"{name}.csv", rows.round(4) + 0.0, fmt="%.4f", delimiter=",", header="x,y,heading", comments=""
    )
    return {"path": f"{name}.csv"}


def _actor(everyone: Actors, box: int, track: np.ndarray, name: str, folder: Path) -> dict[str, Any]:
    actor = {"kind": str(everyone.kinds[box]), "size": _rounded(everyone.sizes[box], 2)}
    if paint := paint_of(everyone.colours[box]):
        actor["colour"] = paint
    present = np.flatnonzero(everyone.present[:, box])
    if len(present) < len(track):
        actor["during"] = _rounded(present[[0, -1]] / RATE)
    known = np.column_stack([track[present, :3], np.unwrap(track[present, 3])])
    filled = np.column_stack([np.interp(np.arange(len(track)), present, column) for column in known.T])
    return actor | _motion(filled, name, folder)
