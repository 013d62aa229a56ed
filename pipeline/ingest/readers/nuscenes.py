"""nuScenes: ROOT/v1.0-*/ holds the tables, and samples/ and sweeps/ the images."""

from collections.abc import Iterator
from functools import partial
from operator import contains
from pathlib import Path

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import file_stamps
from codrive.pipeline.ingest.readers.nuscenes_boxes import TABLES, read_boxes
from codrive.pipeline.ingest.readers.nuscenes_tables import Channels, channel_names, open_recording, read_tables, stamp
from codrive.pipeline.ingest.scenes import RecordedScene, chosen_views
from codrive.pipeline.params.data import ClipSize, Source, Split

CHANNELS = {
    "left": "CAM_FRONT_LEFT",
    "center": "CAM_FRONT",
    "right": "CAM_FRONT_RIGHT",
    "back_left": "CAM_BACK_LEFT",
    "back": "CAM_BACK",
    "back_right": "CAM_BACK_RIGHT",
}
VALIDATION_RANGES = (
    *((3, 3), (12, 18), (35, 36), (38, 39), (92, 110), (221, 221), (268, 278), (329, 332), (344, 346), (519, 524)),
    *((552, 565), (625, 627), (629, 630), (632, 638), (770, 771), (775, 775), (777, 778), (780, 784), (794, 800)),
    *((802, 802), (904, 917), (919, 931), (962, 963), (966, 969), (971, 972), (1059, 1073)),
)
VALIDATION = {f"scene-{number:04d}" for first, last in VALIDATION_RANGES for number in range(first, last + 1)}
MINI_VALIDATION = {"scene-0103", "scene-0916"}


def scenes(source: Source, size: ClipSize) -> Iterator[RecordedScene]:
    root = source.root
    versions = [path.parent for path in sorted(root.glob("*/scene.json"))]
    if not versions:
        hint = " Give the folder above it." if (root / "scene.json").exists() else ""
        raise UserError(f"{root} is not a nuScenes root: it has no folder of tables, such as v1.0-trainval.{hint}")
    for version in versions:
        if version.name == "v1.0-mini" and root / "v1.0-trainval" in versions:
            continue  # its scenes are in there too
        listed = channel_names(version)
        present = [view for view, channel in CHANNELS.items() if channel in listed]
        rig = {view: CHANNELS[view] for view in chosen_views(present, source.views)}
        unread = [view for view in present if view not in rig]
        tables = read_tables(version, partial(contains, rig.values()))
        boxes = read_boxes(version)
        annotations = file_stamps((version / name for name in TABLES), root)
        if size.frames > 1:
            _require_sweeps(root, [channels for _, channels in tables])
        for row, channels in tables:
            yield RecordedScene(
                name=row.name,
                stamp=f"{stamp(root, channels)} {annotations}",
                open=partial(open_recording, root, channels, [rig], unread, boxes.get(row.token)),
                split=_split(version.name, row.name),
                camera_height=1.51,
                details={"notes": row.description},  # not the prompt: these name manoeuvres
            )


def _split(version: str, scene: str) -> Split:
    if version == "v1.0-test":
        return "test"
    return "val" if scene in (MINI_VALIDATION if version == "v1.0-mini" else VALIDATION) else "train"


def _require_sweeps(root: Path, tables: list[Channels]) -> None:
    front = [channels["CAM_FRONT"].files for channels in tables if "CAM_FRONT" in channels]
    sweeps = [name for files in front for name in files if name.startswith("sweeps/")]
    if sweeps and not any((root / name).exists() for name in sweeps):
        raise UserError(
            f"the tables list {len(sweeps):,} CAM_FRONT frames between the key frames, and none is in {root}.\n"
            "This looks like the key-frames-only download; video needs the sweeps archives too."
        )
