"""CoVLA: ROOT/states/SCENE.jsonl, with images/SCENE/, videos/SCENE.mp4 or video_samples/SCENE.mp4."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from codrive.pipeline.clips.footage import Images, Video
from codrive.pipeline.clips.projection import rigid
from codrive.pipeline.core.errors import BadRecording, UserError
from codrive.pipeline.core.files import file_stamps, visible_files
from codrive.pipeline.ingest.readers.common import reading
from codrive.pipeline.ingest.scenes import RecordedCamera, RecordedScene, Recording
from codrive.pipeline.params.data import ClipSize, Source

FORWARD_RIGHT_DOWN_FROM_CAMERA = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])
SQUARED_AXES = np.array([6378137.0, 6378137.0, 6356752.314]) ** 2  # of WGS 84
Triple = tuple[float, float, float]


class State(msgspec.Struct):
    timestamp: float  # milliseconds
    positions_ecef: Triple
    orientations_ecef: Triple
    intrinsic_matrix: tuple[Triple, Triple, Triple]
    frame_id: int


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    root = source.root
    if not (states := [path for path in visible_files(root / "states") if path.suffix == ".jsonl"]):
        hint = " Unpack states.tar.gz first." if (root / "states.tar.gz").exists() else ""
        raise UserError(f"{root} is not a CoVLA root: it has no states/SCENE.jsonl.{hint}")
    for path in states:
        places = [
            root / "images" / path.stem,
            *(root / name / f"{path.stem}.mp4" for name in ("videos", "video_samples")),
        ]
        footage = next(filter(Path.exists, places), None)
        files = visible_files(footage) or [footage] if footage else []
        yield RecordedScene(
            name=path.stem,
            stamp=file_stamps([path, *files], root),
            open=partial(_open, path, footage),
            group=path.stem.rsplit("--", 1)[0],  # the Mini release's names end in a drive's segment
            camera_height=1.22,
        )


def _records(text: str) -> Iterator[dict[str, Any]]:
    """Records may run together without newlines, and in the full release each is wrapped in its frame's number."""
    decoder = json.JSONDecoder()
    start = re.compile(r"\S")
    end = 0
    while found := start.search(text, end):
        record, end = decoder.raw_decode(text, found.start())
        record = msgspec.convert(record, dict[str, Any])
        if len(record) == 1 and (number := next(iter(record))).isdigit():
            record = {"frame_id": int(number)} | msgspec.convert(record[number], dict[str, Any])
        yield record | msgspec.convert(record.get("ego_state", {}), dict[str, Any])


def _open(path: Path, pictures: Path | None) -> Recording:
    if pictures is None:
        raise BadRecording("it has no video, and no folder under images/. Are its archives unpacked?")
    with reading(path):
        states = msgspec.convert(list(_records(path.read_text(encoding="utf-8-sig"))), list[State])
    if not states:
        raise BadRecording(f"{path} is empty")
    states.sort(key=lambda state: state.frame_id)
    places = np.array([state.positions_ecef for state in states])
    if not (np.abs(np.linalg.norm(places, axis=1) - 6.37e6) < 5e4).all():
        raise BadRecording("its positions_ecef are not on the Earth")
    angles = np.array([state.orientations_ecef for state in states])
    if not (np.abs(angles) <= 2 * np.pi).all():
        raise BadRecording("its orientations_ecef are not in radians")
    ecef_from_device = Rotation.from_euler("xyz", angles).as_matrix()
    up = places[0] / SQUARED_AXES
    east = np.cross([0, 0, 1], up)
    world_from_ecef = np.array([axis / np.linalg.norm(axis) for axis in (east, np.cross(up, east), up)])
    camera = RecordedCamera(
        Images([pictures / f"{state.frame_id:04d}.png" for state in states]) if pictures.is_dir() else Video(pictures),
        np.array([state.timestamp for state in states]) / 1e3,
        rigid(
            world_from_ecef @ ecef_from_device @ FORWARD_RIGHT_DOWN_FROM_CAMERA,
            (places - places[0]) @ world_from_ecef.T,
        ),
        np.array(states[0].intrinsic_matrix),
    )
    return Recording([{"center": camera}])
